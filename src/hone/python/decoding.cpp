#include "hone/python/decoding.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "hone/python/gil.hpp"
#include "hone/python/loaded.hpp"
#include "hone/runtime/decoding/decoder.hpp"

namespace hone::python {
namespace {

// Another thread or a callback may reach an object while it works without the GIL.
template <typename T>
struct Exclusive {
  T held;
  bool busy = false;
};

// Made and destroyed with the GIL. It holds nothing for a null object.
template <typename T>
class Turn {
 public:
  explicit Turn(Exclusive<T>* object) : object_(object) {
    if (object_ == nullptr) return;
    if (object_->busy)
      throw bad_input("the object is in use by another call", "give each thread its own");
    object_->busy = true;
  }
  ~Turn() {
    if (object_ != nullptr) object_->busy = false;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  Exclusive<T>* object_;
};

using HeldState = Exclusive<State>;
using HeldSession = Exclusive<StatefulSession>;
using HeldDecoder = Exclusive<Decoder>;

auto with_state(HeldState& state, const auto& work) {
  const Turn turn(&state);
  return released([&] { return work(state.held); });
}

void bind_state(nb::module_& module) {
  nb::class_<HeldState>(module, "State")
      .def(nb::init<>())
      .def("length", [](HeldState& self) { return with_state(self, std::mem_fn(&State::length)); })
      .def("reset", [](HeldState& self) { with_state(self, std::mem_fn(&State::reset)); })
      .def("copy",
           [](HeldState& self) { return HeldState{with_state(self, std::mem_fn(&State::copy))}; })
      .def("truncate",
           [](HeldState& self, int64_t length) {
             with_state(self, [&](State& state) { state.truncate(length); });
           })
      .def("set", [](HeldState& self, const std::string& name, const Foreign& array) {
        const View view = view_of(array, name);
        with_state(self, [&](State& state) { state.set(name, view.on_host()); });
      });
}

void bind_session(nb::module_& module) {
  nb::class_<HeldSession>(module, "StatefulSession")
      .def("__init__",
           [](HeldSession* self, const Loaded& loaded,
              const std::map<std::string, std::string>& names) {
             std::vector<StatePair> pairs;
             pairs.reserve(names.size());
             for (const auto& [input, output] : names) pairs.push_back({input, output});
             released([&] {
               new (self) HeldSession{StatefulSession(loaded.engine().shared_from_this(), pairs)};
             });
           })
      .def("run", [](HeldSession& self, HeldState& state,
                     const std::map<std::string, Foreign>& arrays) {
        TensorMap inputs;
        for (const auto& [name, array] : arrays) inputs[name] = view_of(array, name).on_host();
        const Turn turn(&self);
        return to_numpy(with_state(state, [&](State& own) { return self.held.run(own, inputs); }));
      });
}

TokenRows generate(HeldDecoder& self, HeldState* state, const TokenRows& prompts,
                   const nb::dict& settings, nb::handle on_token) {
  using Tokens = std::vector<int64_t>;
  const GenerateOptions options{
      .max_tokens = nb::cast<int64_t>(settings["max_tokens"]),
      .sampling = {nb::cast<double>(settings["temperature"]), nb::cast<int64_t>(settings["top_k"]),
                   nb::cast<double>(settings["top_p"]), nb::cast<uint64_t>(settings["seed"])},
      .stop_tokens = nb::cast<Tokens>(settings["stop_tokens"]),
      .suppressed = nb::cast<Tokens>(settings["suppressed"]),
      // Even with no callback, each token is a chance for Ctrl-C.
      .on_token = [on_token](size_t prompt, int64_t token) {
        const nb::gil_scoped_acquire gil;
        try {
          if (PyErr_CheckSignals() != 0) throw nb::python_error();
          return on_token.is_none() || !on_token(prompt, token).is(nb::bool_(false));
        } catch (const nb::python_error&) {
          throw RaisedInPython{std::current_exception()};
        }
      }};
  const Turn decoders(&self);
  const Turn states(state);
  return released([&] {
    return state != nullptr ? self.held.generate(state->held, prompts, options)
                            : self.held.generate(prompts, options);
  });
}

}  // namespace

void bind_decoding(nb::module_& module) {
  bind_state(module);
  bind_session(module);
  nb::class_<HeldDecoder>(module, "Decoder")
      .def("__init__",
           [](HeldDecoder* self, const Loaded& loaded) {
             released([&] { new (self) HeldDecoder{Decoder(loaded.engine().shared_from_this())}; });
           })
      .def("capacity", [](const HeldDecoder& self) { return self.held.capacity(); })
      .def("step",
           [](HeldDecoder& self, HeldState& state, const TokenRows& tokens) {
             const Turn turn(&self);
             return to_numpy({{"logits", with_state(state, [&](State& own) {
                                 return self.held.step(own, tokens);
                               })}});
           })
      .def("generate", generate, nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace hone::python
