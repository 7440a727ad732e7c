// hone._core, which the package in src/python wraps.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "hone/python/commands.hpp"
#include "hone/python/decoding.hpp"
#include "hone/python/gil.hpp"
#include "hone/python/loaded.hpp"
#include "hone/report/report.hpp"
#include "hone/runtime/cache.hpp"

namespace hone::python {
namespace {

using Foreigns = std::map<std::string, Foreign>;

Views views_of(const Foreigns& arrays) {
  Views views;
  for (const auto& [name, array] : arrays) views[name] = view_of(array, name);
  return views;
}

std::string manifest_of(const Loaded& loaded) {
  const EngineInfo& info = loaded.engine().info();
  Manifest manifest = loaded.manifest().value_or(Manifest{.backend = "tensorrt"});
  manifest.inputs = info.inputs;
  manifest.outputs = info.outputs;
  return to_text(to_json(manifest), -1);
}

nb::dict run_on_gpu(Loaded& loaded, const Foreigns& inputs, const Foreigns& outputs,
                    uintptr_t stream) {
  const Views read = views_of(inputs);
  const Views written = views_of(outputs);
  nb::dict fresh;
  for (const auto& [name, result] :
       released([&] { return loaded.run_on_gpu(read, written, std::bit_cast<void*>(stream)); })) {
    if (!outputs.contains(name)) fresh[name.c_str()] = to_dlpack(result.first, result.second);
  }
  return fresh;
}

nb::list run_together(Loaded& loaded, const std::vector<Foreigns>& requests, uintptr_t stream) {
  std::vector<Views> read;
  std::ranges::transform(requests, std::back_inserter(read), views_of);
  nb::list answers;
  for (const GpuResults& results :
       released([&] { return loaded.run_together(read, std::bit_cast<void*>(stream)); })) {
    nb::dict own;
    for (const auto& [name, result] : results)
      own[name.c_str()] = to_dlpack(result.first, result.second);
    answers.append(own);
  }
  return answers;
}

void raise_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("hone._errors").attr("Error");
    const nb::object json = nb::module_::import_("json").attr("loads")(to_text(to_json(error), -1));
    PyErr_SetObject(type.ptr(), type(json).ptr());
  }
}

}  // namespace
}  // namespace hone::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's
NB_MODULE(_core, module) {
  using namespace hone;
  using namespace hone::python;
  nb::register_exception_translator(raise_error);
  module.def("version", hone_version);
  bind_commands(module);
  module.def("load_plugin", [](const nb::bytes& path) { load_plugin(text_of(path)); });
  nb::class_<Loaded>(module, "Loaded")
      .def("__init__",
           [](Loaded* self, const nb::bytes& path, const std::string& backend, int device,
              bool trusted) {
             const Path file = text_of(path);
             released([&] {
               load_plugins_of_environment();
               new (self) Loaded(file, {.name = backend,
                                        .device = device,
                                        .trust_engines = trusted,
                                        .cache_folder = default_cache_folder()});
             });
           })
      .def("describe", manifest_of)
      .def("run",
           [](Loaded& self, const Foreigns& inputs) {
             const Views views = views_of(inputs);
             return to_numpy(released([&] { return self.run(views); }));
           })
      .def("run_on_gpu", run_on_gpu)
      .def("run_together", run_together);
  bind_decoding(module);
}
