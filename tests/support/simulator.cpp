#include "support/simulator.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <utility>

#include "hone/backends/cuda/passes/memory.hpp"
#include "hone/base/bytes.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/text.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

using compiler::Call;
using compiler::Operand;
using Role = compiler::Buffer::Role;

// As in cpu.cuh.
struct Host {
  float (*widen)(bool, uint16_t) = [](bool brain, uint16_t bits) {
    return brain ? from_bf16(bits) : from_fp16(bits);
  };
  uint16_t (*narrow)(bool, float) = [](bool brain, float value) {
    return brain ? to_bf16(value) : to_fp16(value);
  };
  float (*widen_fp8)(uint8_t) = from_fp8;
  uint8_t (*narrow_fp8)(float) = to_fp8;
  char* shared = nullptr;
  size_t shared_bytes = 0;
};

// Full of NaN, and followed by a page that may not be touched.
std::shared_ptr<char> guarded(size_t size) {
  constexpr size_t kPage = 1 << 16;
  const size_t usable = round_up(size + 1, kPage);
  char* start = static_cast<char*>(
      mmap(nullptr, usable + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ensure(start != MAP_FAILED && mprotect(start + usable, kPage, PROT_NONE) == 0, "no memory");
  std::fill_n(start, usable, '\xff');
  return {start + usable - round_up(size, 16), [=](char*) { munmap(start, usable + kPage); }};
}

// As in cpu_hopper.cuh, with the limits of the driver's own.
std::string encode(const compiler::TensorMap& map, compiler::Point& point, void* buffer) {
  struct {
    const char* first = nullptr;
    std::array<int64_t, 5> sizes{1, 1, 1, 1, 1};
    std::array<int64_t, 4> strides{};
    std::array<int, 12> numbers{};
  } encoded{static_cast<const char*>(buffer) + map.offset.at(point)};
  std::ranges::copy(shape_at(map.sizes, point), encoded.sizes.begin());
  std::ranges::copy(shape_at(map.strides, point), encoded.strides.begin());
  Shape numbers{map.span, 1, 1, 1, 1};
  std::ranges::copy(map.rows, numbers.begin() + 1);
  for (const Shape& more : {shape_at(map.lower, point), shape_at(map.upper, point), map.steps})
    numbers.insert(numbers.end(), more.begin(), more.end());
  std::ranges::transform(numbers, encoded.numbers.begin(),
                         [](int64_t x) { return static_cast<int>(x); });
  const auto is_aligned = [](int64_t bytes) { return bytes % 16 == 0; };
  ensure(is_aligned(map.offset.at(point)) && std::ranges::all_of(encoded.strides, is_aligned) &&
             std::ranges::max(map.rows) <= 256,
         "the TMA does not take the map");
  return std::string(bytes_of(encoded));
}

// Visits every place of a shape.
void for_each_place(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape at(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(at);
    for (size_t axis = at.size(); axis-- > 0;) {
      at[axis] = (at[axis] + 1) % shape[axis];
      if (at[axis] != 0) break;
    }
  }
}

// What a library would do, from nothing but the call's description.
void compute(Call call, const std::vector<void*>& addresses) {
  call = call.as_matmul().value_or(call);
  const auto address = [&](const Operand& x, const Shape& at) {
    int64_t offset = x.offset;
    for (size_t axis = 0; axis < at.size(); ++axis) offset += at[axis] * x.strides[axis];
    return static_cast<char*>(addresses[x.buffer]) + offset * bit_width(call.type) / 8;
  };
  const auto input = [&](size_t i, const Shape& at) {
    const std::string_view bytes(address(call.inputs[i], at), bit_width(call.type) / 8);
    return is_half(call.type)
               ? Host().widen(call.type == DType::BFloat16, read_number<uint16_t>(bytes, 0))
               : read_number<float>(bytes, 0);
  };
  const Shape& x = call.inputs[0].shape;
  const Shape& w = call.inputs[1].shape;
  for_each_place(call.output.shape, [&](const Shape& at) {
    float sum = 0;
    if (call.kind == Call::Kind::Matmul) {
      for (int64_t k = 0; k < x[2]; ++k)
        sum += input(0, {at[0], at[1], k}) * input(1, {at[0], k, at[2]});
    } else {
      for_each_place({w.begin() + 1, w.end()}, [&](Shape tap) {
        Shape from{at[0], at[1] / (w[0] / (x[1] / w[1])) * w[1] + tap[0]};
        for (size_t i = 2; i < at.size(); ++i) {
          from.push_back(at[i] * call.strides[i - 2] + tap[i - 1] * call.dilations[i - 2] -
                         call.pads[i - 2]);
          if (from[i] < 0 || from[i] >= x[i]) return;
        }
        tap.insert(tap.begin(), at[1]);
        sum += input(0, from) * input(1, tap);
      });
    }
    std::ranges::copy(cast(Tensor::floats({}, {sum}), call.type).bytes(), address(call.output, at));
  });
}

void compute(const compiler::CustomWork& work, const std::vector<void*>& addresses,
             compiler::Point& point) {
  std::vector<Tensor> inputs;
  for (const CustomTensor& x : work.tensors(work.inputs, point, addresses)) {
    ensure(reinterpret_cast<uintptr_t>(x.data) % 16 == 0, "a plugin's input is not aligned");
    inputs.emplace_back(x.type, x.shape, Blob(nullptr, x.data, byte_size(x.type, x.shape)));
  }
  const std::vector<Tensor> results = work.call.reference(inputs);
  for (size_t i = 0; i < results.size(); ++i)
    std::ranges::copy(results[i].bytes(), static_cast<char*>(addresses[work.outputs[i].buffer]));
}

std::vector<size_t> eager_order(const std::vector<std::vector<size_t>>& waits) {
  std::vector<size_t> order;
  std::vector<bool> done(waits.size());
  while (order.size() < waits.size()) {
    size_t step = waits.size() - 1;
    while (done[step] ||
           !std::ranges::all_of(waits[step], [&](size_t other) { return done[other]; }))
      --step;
    done[step] = true;
    order.push_back(step);
  }
  return order;
}

}  // namespace

std::vector<compiler::Kernel> candidates_of(const compiler::Program& program,
                                            const compiler::Step& step) {
  if (!step.problem) return {};
  compiler::Point hints = program.bucket->hints();
  std::vector<compiler::Kernel> kernels;
  for (const compiler::Candidate& candidate :
       step.problem->candidates(step.problem->rung_at(hints)))
    kernels.push_back(candidate.emit());
  return kernels;
}

std::vector<compiler::Kernel> kernels_of(const compiler::Program& program) {
  std::vector<compiler::Kernel> kernels;
  for (const auto* steps : {&program.preparation, &program.per_shape, &program.steps}) {
    for (const compiler::Step& step : *steps) {
      if (!step.custom) kernels.push_back(step.kernel);
      if (step.finish) kernels.push_back(*step.finish);
      std::ranges::move(candidates_of(program, step), std::back_inserter(kernels));
    }
  }
  return kernels;
}

Simulator::Simulator(const std::vector<const compiler::Program*>& programs) {
  std::string text = contents(tests_folder() / "support/cpu.cuh") + compiler::prelude();
  for (const auto& [name, header] : compiler::kernel_headers())
    write_file(folder_.path() / name, header);
  write_file(folder_.path() / "hopper.cuh", contents(tests_folder() / "support/cpu_hopper.cuh"));
  std::string kernels;
  for (const compiler::Program* program : programs) {
    for (const compiler::Step& step : program->steps)
      candidates_[&step] = candidates_of(*program, step);
    for (const compiler::Kernel& kernel : kernels_of(*program)) {
      if (!numbers_.emplace(kernel.source, numbers_.size()).second) continue;
      // Up here, so that none is first included within a kernel's namespace.
      if (kernel.source.starts_with("#include"))
        text += kernel.source.substr(0, kernel.source.find('\n') + 1);
      kernels += fmt::format(
          "namespace k{0} {{\n{1}extern \"C\" void kernel{0}(const void* a) {{ "
          "run(*static_cast<const Arguments*>(a)); }}\n}}\n",
          numbers_.size() - 1, kernel.source);
    }
  }
  const std::string stem = (folder_.path() / "kernels").string();
  write_file(stem + ".cpp", text + kernels);
  const std::string command = fmt::format(
      "'{0}' -std=c++17 -w -shared -fPIC -Wl,-Bsymbolic -fno-strict-aliasing -fwrapv "
      "-U_FORTIFY_SOURCE  "
      "-fsanitize=alignment -fsanitize-undefined-trap-on-error "
      "{2} '{1}.cpp' -o '{1}.so'",
      HONE_CXX, stem, environment("HONE_SIMULATOR_FLAGS").value_or(""));
  // NOLINTNEXTLINE(bugprone-command-processor): the compiler of this build
  if (std::system(command.c_str()) != 0) throw failure("the kernels do not compile for the CPU");
  library_.emplace(stem + ".so");
}

void Simulator::launch(const compiler::Kernel& kernel, const std::vector<void*>& addresses,
                       compiler::Point& point) const {
  using Entry = void(const void*);
  const unsigned together =
      kernel.source.find("_in_cluster") != std::string::npos ? kernel.cluster : 1;
  const size_t shared_bytes = kernel.shared_bytes.at(point);
  const auto shared = guarded(together * shared_bytes);
  const Host host{.shared = shared.get(), .shared_bytes = shared_bytes};
  std::string arguments;
  for (const compiler::TensorMap& map : kernel.maps)
    arguments += encode(map, point, addresses[kernel.buffers[map.read]]);
  std::vector<int32_t> sizes(compiler::SizeSlots::kMost);
  compiler::SizeSlots table{sizes.data()};
  arguments += kernel.arguments(addresses, point, {}, &table);
  for (size_t i = 0; i < table.sizes.size(); ++i)
    sizes[i] = static_cast<int32_t>(table.sizes[i].at(point));
  library_->symbol<void(Entry*, const void*, unsigned, unsigned, unsigned, const Host*)>("launch")(
      library_->symbol<Entry>(fmt::format("kernel{}", numbers_.at(kernel.source)).c_str()),
      arguments.c_str(), kernel.blocks.at(point), kernel.threads,
      contains_any(kernel.source, {"share<", "#include"}) ? together : 0, &host);
}

Simulator::Run::Run(const compiler::Program& given)
    : program(given),
      plan(compiler::plan_memory(given, compiler::Sizes(given.steps.size()))),
      outside(given.buffers.size()) {}

char* Simulator::Run::memory_of(size_t buffer, size_t bytes) {
  if (!outside[buffer]) outside[buffer] = guarded(bytes);
  return outside[buffer].get();
}

void Simulator::run_stage(Run& run, const TensorMap& inputs, size_t stage, const Shape& values,
                          Way way, size_t candidate) const {
  const compiler::Program& program = run.program;
  compiler::Point point(values);
  // The arena grows by just what the stage needs, so a later stage that moved a buffer would show.
  const auto size = static_cast<size_t>(run.plan.stage_sizes[stage].at(point));
  const auto before = std::exchange(run.arena, guarded(size));
  std::copy_n(before.get(), std::exchange(run.arena_size, size), run.arena.get());
  run.addresses =
      compiler::buffer_addresses(program, run.plan, point, run.arena.get(), [&](size_t i) {
        const compiler::Buffer& buffer = program.buffers[i];
        if (run.outside[i] ||
            ((buffer.role == Role::Output || buffer.role == Role::Host) && buffer.stage > stage))
          return run.outside[i].get();
        const int64_t bytes = buffer.bytes().at(point);
        char* address = run.memory_of(i, bytes);
        if (buffer.role == Role::Input) std::ranges::copy(inputs.at(buffer.name).bytes(), address);
        if (buffer.role == Role::Weight)
          std::ranges::copy(buffer.weight.contents().bytes(), address);
        if (buffer.role == Role::Flags) std::fill_n(address, bytes, 0);
        return address;
      });
  const std::vector<void*>& addresses = run.addresses;

  for (const auto* steps : {&program.preparation, &program.per_shape}) {
    for (size_t i = 0; stage == 0 && i < steps->size(); ++i)
      launch((*steps)[i].kernel, addresses, point);
  }
  const auto [first, end] = program.steps_of(stage);
  for (const size_t number : eager_order(run.plan.waits)) {
    if (number < first || number >= end) continue;
    const compiler::Step& step = program.steps[number];
    const std::vector<compiler::Kernel>& candidates = candidates_.at(&step);
    if (step.custom) {
      compute(*step.custom, addresses, point);
    } else if (way == Way::Candidates && candidate < candidates.size()) {
      launch(candidates[candidate], addresses, point);
    } else if (way == Way::Libraries && step.call && step.call->is_uniform() &&
               (step.call->kind == Call::Kind::Convolution ||
                step.call->kind == Call::Kind::Matmul)) {
      compute(step.call->bare(), addresses);
      if (step.finish) launch(*step.finish, addresses, point);
    } else {
      launch(step.kernel, addresses, point);
    }
  }
  run.values = values;
}

TensorMap Simulator::Run::outputs() const {
  compiler::Point point(values);
  TensorMap outputs;
  for (size_t i = 0; i < addresses.size(); ++i) {
    const compiler::Buffer& buffer = program.buffers[i];
    for (size_t place = 0; buffer.role == Role::Flags && place < program.guards.size(); ++place) {
      if (static_cast<uint32_t*>(addresses[i])[place] != 0)
        throw guard_error(program.guards[place]);
    }
    if (buffer.role != Role::Output) continue;
    outputs[buffer.name] =
        Tensor(buffer.type, shape_at(program.output_shapes.at(buffer.name), point),
               Blob(std::string(static_cast<char*>(addresses[i]), buffer.bytes().at(point))));
  }
  return outputs;
}

TensorMap Simulator::run(const compiler::Program& program, const TensorMap& inputs, Way way,
                         size_t candidate, const Shape& values) const {
  compiler::Point point(values);
  ensure(program.bucket->holds(point), "the shapes are outside the program's bucket");
  Run whole(program);
  run_stage(whole, inputs, 0, values, way, candidate);
  return whole.outputs();
}

}  // namespace hone::test
