#include "hone/python/commands.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "hone/base/names.hpp"
#include "hone/python/arrays.hpp"
#include "hone/python/gil.hpp"
#include "hone/workflows/options/call.hpp"

namespace hone::python {
namespace {

using Type = Option::Type;

constexpr Named<Type> kTypes[] = {
    {"switch", Type::Switch}, {"integer", Type::Integer}, {"real", Type::Real},
    {"text", Type::Text},     {"path", Type::Path},       {"bytes", Type::Bytes},
    {"shape", Type::Shape},   {"shapes", Type::Shapes},   {"dims", Type::Dims},
    {"pairs", Type::Pairs},   {"samples", Type::Samples}, {"labels", Type::Labels}};

std::string describe_options() {
  Json rows = Json::array();
  for (const Command& command : commands()) {
    const auto call = command.start();
    for (const Option& option : call->options()) {
      rows.push_back({{"command", command.name},
                      {"name", option.name},
                      {"type", name_of(kTypes, option.type)},
                      {"several", option.count != Option::Count::One},
                      {"positional", option.is_positional}});
    }
  }
  return to_text(rows, -1);
}

// The tensors are views of the arrays, which they keep alive.
void set_samples(Call& call, const std::string& name,
                 const std::vector<std::map<std::string, Foreign>>& items) {
  const auto tensors = std::make_shared<ArrayItems>();
  for (const auto& item : items) {
    TensorMap& arrays = tensors->emplace_back();
    for (const auto& [key, array] : item) {
      const View view = view_of(array, key);
      arrays[key] = {
          view.type, view.shape,
          Blob(std::make_shared<Foreign>(array), view.data, byte_size(view.type, view.shape))};
    }
  }
  call.set(name, name);
  DataOptions& data = call.job().data;
  (name == "data" ? data.data_in_memory : data.calibration_data_in_memory) = tensors;
}

void set_labels(Call& call, std::vector<double> values) {
  call.set("labels", "labels");
  call.job().data.accuracy.label_values = std::make_shared<std::vector<double>>(std::move(values));
}

void set_metric(Call& call, nb::handle metric) {
  AccuracyOptions& accuracy = call.job().data.accuracy;
  accuracy.task = Task::Custom;
  accuracy.scorer = [metric](const std::vector<TensorMap>& outputs,
                             const std::vector<size_t>& places) {
    const nb::gil_scoped_acquire gil;
    try {
      nb::list samples;
      for (TensorMap sample : outputs) {
        for (auto& [name, tensor] : sample)
          tensor = {tensor.type(), tensor.shape(), Blob(std::string(tensor.bytes()))};  // a copy
        samples.append(to_numpy(sample));
      }
      return static_cast<double>(nb::float_(metric(samples, places)));
    } catch (const nb::python_error&) {
      throw RaisedInPython{std::current_exception()};
    }
  };
}

}  // namespace

void bind_commands(nb::module_& module) {
  module.def("describe_options", describe_options);
  module.def("start", [](const std::string& command) { return find_command(command).start(); });
  nb::class_<Call>(module, "Call")
      .def("set", [](Call& call, const std::string& name,
                     const nb::bytes& text) { call.set(name, text_of(text)); })
      .def("set_samples", set_samples)
      .def("set_labels", set_labels)
      .def("set_metric", set_metric, nb::keep_alive<1, 2>())
      .def("run",
           [](Call& call) { return released([&] { return to_text(to_json(call.run()), -1); }); });
}

}  // namespace hone::python
