#pragma once

#include "hone/graph/model.hpp"

namespace hone {

/// Values as text, by the input's name: a number, true or false, or numbers parted by commas.
using Pins = std::map<std::string, std::string>;

/// Those inputs become constants. One number fills an input of a fixed shape. A pin that the model
/// has had already changes nothing, and one that contradicts it is refused.
void pin_inputs(Model& model, const Pins& pins);

}  // namespace hone
