#pragma once

#include <nanobind/nanobind.h>

namespace hone::python {

/// State, StatefulSession and Decoder.
void bind_decoding(nanobind::module_& module);

}  // namespace hone::python
