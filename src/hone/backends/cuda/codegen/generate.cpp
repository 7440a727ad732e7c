#include "hone/backends/cuda/codegen/generate.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <numeric>
#include <set>

#include "hone/backends/cuda/ir/views.hpp"
#include "hone/base/minifloat.hpp"

namespace hone::compiler {
namespace {

// Enough threads to keep a large GPU busy.
constexpr int64_t kManyThreads = 1 << 16;
// A kernel's arguments may take 4 KiB.
constexpr size_t kArgumentBytes = 4000;

int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

// What the kernel that stores an array would fuse: all beneath it, down to other stored arrays.
struct Survey {
  explicit Survey(const ArrayPtr& root)
      : narrowest(bit_width(root->type)), size(root->size().hint()) {
    if (root->reduction) reductions.push_back(root);
    for (const ArrayPtr& source : root->sources) visit(source);
  }

  void visit(const ArrayPtr& array) {
    if (!seen.insert(array.get()).second) return;
    if (array->stored) {
      narrowest = std::min(narrowest, bit_width(array->type));
      if (!array->is_single() && 4 * array->size().hint() <= size)
        repeated_bits += bit_width(array->type);
      return;
    }
    if (array->reduction) reductions.push_back(array);
    for (const ArrayPtr& source : array->sources) visit(source);
  }

  int64_t lanes(const Size& count) const {
    return std::gcd<int64_t>(128 / std::max(narrowest, 16), count.alignment());
  }

  int narrowest;
  int64_t size;
  // For each result, of operands that many results share, such as a number for each channel.
  int repeated_bits = 0;
  Arrays reductions;
  std::set<const Array*> seen;
};

// A thread group takes one item: a row, one result, or a vector of results.
struct Division {
  ThreadGroup group;
  Size items;
  std::optional<Size> row;  // its length, if the thread group writes the whole row that it reduces
  // An item is the same vector in so many neighbouring lines, each a run of the innermost axis.
  int64_t lines = 1;
  Size line_length;
};

ThreadGroup row_group(const Survey& survey, int64_t length, const Size& run) {
  const int64_t lanes = survey.lanes(run);
  return {lanes, std::min<int64_t>(power_of_two_above(ceil_div(length / lanes, 4)), 1024), 1, true};
}

// A kernel that keeps a row in registers is written for a bound on its length. Lengths that vary
// are split into buckets at 64, 256, 1024 and so on.
Division divide_by_rows(const Survey& survey, const ArrayPtr& reduced) {
  const auto& [length, run] = reduced->reduction.value();
  ThreadGroup group = row_group(survey, length.hint(), length);
  if (!length.constant()) {
    if (!surely(run == length)) throw MustStore{reduced};
    int64_t bound = 64;
    while (bound < kLongestRow && length > bound) bound *= 4;
    group = row_group(survey, ceil_div(std::min(bound, length.high()), 2), length);
  }
  if (length > group.lanes * group.members * kMostPieces) throw MustStore{reduced};
  return {group, reduced->size(), length};
}

// The hints choose how many threads share an item. Any choice is right at any size.
Division divide(const ArrayPtr& root) {
  const Survey survey(root);
  const Size size = root->size();
  const auto spans_rows = [&](const ArrayPtr& x) {
    return !surely(x->size() == size) && surely(x->size() * x->reduction->length == size);
  };
  for (const ArrayPtr& x : survey.reductions) {
    if (!surely(x->size() == size) && (root->reduction || !spans_rows(x))) throw MustStore{x};
  }
  if (const auto rows = std::ranges::find_if(survey.reductions, spans_rows);
      rows != survey.reductions.end())
    return divide_by_rows(survey, *rows);

  const Reduction reduction =
      survey.reductions.empty() ? Reduction() : *survey.reductions[0]->reduction;
  if (!surely(reduction.run <= 1)) {
    ThreadGroup group = row_group(survey, reduction.length.hint(), reduction.run);
    while (group.members > 8 && size.hint() * group.members > 8 * kManyThreads) group.members /= 2;
    return {group, size};
  }
  // Lanes that end with the innermost axis would else be split between two of its runs.
  Size inner = 1;
  for (const size_t axis : root->order)
    inner = surely(root->shape[axis] == 1) ? inner : root->shape[axis];
  ThreadGroup group{survey.lanes(inner.alignment() % 2 == 0 && inner.high() > 8 ? inner : size)};
  const Size items = size / group.lanes;
  // Loading what is repeated for each vector anew would take longer than moving the data.
  if (survey.reductions.empty() && survey.repeated_bits >= 32 &&
      inner.alignment() % group.lanes == 0 && items.hint() >= kManyThreads / 4 &&
      size.hint() >= 16 * inner.hint() && inner.constant()) {
    const int64_t lines = items.hint() >= kManyThreads ? 4 : 2;
    return {group, ceil_div(size / inner, lines) * (inner / group.lanes), std::nullopt, lines,
            inner};
  }
  // Neighbouring threads take neighbouring items. Where those are few, fewer share a block, so that
  // more SMs work.
  const int64_t spacing = std::min<int64_t>(
      power_of_two_above(items.hint()), items.hint() >= 1024 ? 8 : (items.hint() >= 256 ? 4 : 2));
  const int64_t length = reduction.length.hint() * (reduction.length.constant() ? 1 : 2);
  while (items.hint() * group.members < kManyThreads && 4 * group.members <= length &&
         group.members * spacing < (length > 1024 ? 512 : 256))
    group.members *= 2;
  if (group.members > 1) group.spacing = spacing;
  return {group, items};
}

// Opens the kernel, and gives the item of the thread.
Index open_kernel(KernelWriter& writer, const Division& division, Kernel& kernel) {
  const auto& [lanes, members, spacing, lanes_reduce] = division.group;
  const int64_t block = members * spacing > 32
                            ? members * spacing
                            : (division.items.hint() * members < kManyThreads ? 64 : 256);
  kernel.threads = static_cast<int>(block);
  kernel.blocks = ceil_div(division.items, block / members);
  const DType type = fits_int32(division.items + block) ? DType::Int32 : DType::Int64;
  writer.line(fmt::format("constexpr int L = {};", lanes));
  writer.line(fmt::format("const {0} slot = slot_of<{0}, {1}, {2}, {3}>();", type_name(type), block,
                          members, spacing));
  writer.line("launch_dependents();");
  if (members == 1) {
    writer.line(fmt::format("if (slot >= {}) return;", marked(division.items)));
    return writer.variable("slot", division.items, type);
  }
  // Every thread stays, as the thread group's shuffles need them all.
  writer.line(fmt::format("const int member = threadIdx.x / {} % {};", spacing, members));
  writer.line(fmt::format("const bool busy = slot < {};", marked(division.items)));
  writer.line(fmt::format("const {} item = busy ? slot : 0;", type_name(type)));
  return writer.variable("item", division.items, type);
}

Coordinates coordinates_at(const Index& position, const Array& array) {
  Sizes in_memory;
  for (const size_t axis : array.order) in_memory.push_back(array.shape[axis]);
  const Coordinates digits = unflatten(position, in_memory);
  Coordinates at(digits.size());
  for (size_t i = 0; i < digits.size(); ++i) at[array.order[i]] = digits[i];
  return at;
}

Draft draft(const ArrayPtr& root, const ArrayPtr& twin) {
  const Division division = divide(root);
  const ThreadGroup& group = division.group;
  KernelWriter writer(group);
  Kernel kernel{.label = group.members > 1 || group.lanes_reduce ? "reduction" : "pointwise"};
  const Index item = open_kernel(writer, division, kernel);
  const Scalar busy = group.members > 1 ? Scalar("busy", DType::Bool) : Scalar(1, DType::Bool);
  // Stores come last: the compiler may not move a load past one.
  std::vector<std::string> stores;
  const auto store = [&](const Index& first, bool lanes, const Scalar& wanted) {
    const Coordinates at = coordinates_at(lanes ? first + writer.lane() : first, *root);
    const auto write = [&](const char* target, const ArrayPtr& array) {
      const Scalar value = writer.name(as(array->element(writer, at), array->type));
      stores.push_back(
          fmt::format("{}{}(a.{} + {}, {});", wanted.known ? "" : "if (" + wanted.text() + ") ",
                      lanes ? "STORE_LANES" : "store", target, writer.value(first).text(),
                      for_packing(value, array->type).text()));
      return value;
    };
    const Scalar value = write("out", root);
    if (root->guard_site) writer.trip_if(*root->guard_site, is_lost(*root, value));
    if (!twin) return;
    writer.substitute(root, convert(value, root->type));
    write("twin", twin);
  };
  if (division.row) {
    const Size pieces = *division.row / group.lanes;
    for (int64_t round = 0; round < ceil_div(pieces.high(), group.members); ++round) {
      const auto [piece, exists] = writer.piece(round, pieces);
      store(item * *division.row + piece * group.lanes, true, busy && exists);
    }
  } else if (division.lines > 1) {
    const Size pieces = division.line_length / group.lanes;
    const Size count = root->size() / division.line_length;
    for (int64_t i = 0; i < division.lines; ++i) {
      const Index line = item / pieces * division.lines + i;
      const bool exists = i == 0 || count.alignment() % division.lines == 0;
      store((exists ? line : writer.index(writer.value(line), count)) * division.line_length +
                item % pieces * group.lanes,
            true, exists ? busy : writer.within(line, count));
    }
  } else {
    store(group.lanes_reduce ? item : item * group.lanes, !group.lanes_reduce,
          group.members > 1 ? busy && Scalar("member == 0", DType::Bool) : busy);
  }
  for (const std::string& line : stores) writer.line(line);
  writer.follow_late();
  Draft result =
      declare(writer, root->type, kernel, {.twin = twin ? twin->type : DType::Undefined});
  result.bytes_read = writer.bytes_read(division.items * group.members);
  return result;
}

float parse_float(const std::string& text) {
  float value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

}  // namespace

Scalar is_lost(const Array& output, const Scalar& value) {
  if (output.guard_site.value().kind == Guard::Kind::NotNan) return is_nan(value);
  const Scalar limit = output.type == DType::Float16 ? Scalar(kFp16Overflow) : highest(value.type);
  return !(call("magnitude", {value}) < limit);
}

Draft draft_kernel(const ArrayPtr& array, const ArrayPtr& twin) {
  for (;;) {
    try {
      return array->own_kernel ? array->own_kernel() : draft(array, twin);
    } catch (const MustStore& misfit) {
      ensure(!misfit.array->stored, "a reduction does not fit its own kernel");
      misfit.array->stored = true;
    }
  }
}

Draft draft_scatter(const ArrayPtr& array) {
  const Scatter& scatter = array->scatter.value();
  KernelWriter writer({});
  Kernel kernel{.label = "scatter"};
  const Coordinates at =
      unflatten(open_kernel(writer, {{}, scatter.updates->size()}, kernel), scatter.updates->shape);
  const std::string target =
      "a.out + " + writer.value(array->offset(scatter.place(writer, at))).text();
  const std::string value = writer.at(scatter.updates, at).text();
  writer.line(scatter.reducer ? fmt::format("update({}, [&](auto old) {{ return {}(old, {}); }});",
                                            target, function_of(*scatter.reducer), value)
                              : fmt::format("store({}, {});", target, value));
  writer.follow_late();
  return declare(writer, array->type, kernel);
}

Draft declare(const KernelWriter& writer, DType output, Kernel kernel, const Declaration& more) {
  std::string fields;
  if (!kernel.maps.empty()) fields = fmt::format("  TensorMap maps[{}];\n", kernel.maps.size());
  for (size_t i = 0; i < writer.reads().size(); ++i)
    fields += fmt::format("  const {}* in{};\n", type_name(writer.reads()[i]->type), i);
  if (more.twin != DType::Undefined) fields += fmt::format("  {}* twin;\n", type_name(more.twin));
  kernel.source = fmt::format(
      "{}struct Arguments {{\n{}  {}* out;\n  const char* ahead;\n  u64 "
      "ahead_size;\n}};\n{}{}{}) {{\n  prefetch(a.ahead, a.ahead_size);\n{}{}\n}}\n",
      more.header.empty() ? "" : fmt::format("#include \"{}\"\n", more.header), fields,
      type_name(output),
      kernel.cluster > 1 ? fmt::format("CLUSTER_KERNEL({}, ", kernel.cluster) : "KERNEL(",
      kernel.threads, more.least_blocks > 0 ? fmt::format(", {}", more.least_blocks) : "",
      writer.alarms(), fmt::join(writer.lines(), "\n"));
  // A family is named by its header, and a plain kernel by its label.
  const std::string family =
      more.header.empty() ? kernel.label : more.header.substr(0, more.header.find('.'));
  kernel.name = fmt::format("hone_{}_{}", family, to_string(output));
  return {kernel, writer.reads()};
}

std::string address(KernelWriter& writer, const ArrayPtr& x) {
  const Strided strided = as_strided(x).value();
  return fmt::format("{} + {}", writer.pointer(strided.base), marked(strided.offset));
}

std::string braced(const Sizes& numbers) {
  std::vector<std::string> texts;
  for (const Size& number : numbers) texts.push_back(fmt::format("int({})", marked(number)));
  return fmt::format("{{{}}}", fmt::join(texts, ", "));
}

void settle_numbers(Kernel& kernel, Arguments arguments, Bucket& bucket, bool table) {
  const std::string_view marked_source = kernel.source;
  const bool fit =
      4 * std::ranges::count(marked_source, kNumberStart) + 8 * kernel.buffers.size() <=
      kArgumentBytes;
  std::string source;
  std::map<std::string, size_t> places;
  size_t done = 0;
  for (size_t start = 0; (start = marked_source.find(kNumberStart, done)) != std::string::npos;) {
    const size_t end = marked_source.find(kNumberEnd, start);
    const std::string number(marked_source.substr(start + 1, end - start - 1));
    source += marked_source.substr(done, start - done);
    done = end + 1;
    if (number[0] == kSizeMark) {
      // Where constants are arguments too, one source serves whichever of its sizes vary.
      size_t& place = places.try_emplace(number, kernel.numbers.size()).first->second;
      if (fit && arguments != Arguments::None) place = kernel.numbers.size();
      if (place == kernel.numbers.size())
        kernel.numbers.push_back(bucket.numbered(std::stoul(number.substr(1))));
      source += fmt::format(fmt::runtime(table ? "size{}" : "a.n[{}]"), place);
      if (!table) continue;
      kernel.looked_up.resize(kernel.numbers.size());
      kernel.looked_up[place] = true;
      continue;
    }
    const bool real = number.ends_with('f');
    if (!fit || arguments < (real ? Arguments::All : Arguments::Integers)) {
      source += number;
      continue;
    }
    source += fmt::format(fmt::runtime(real ? "bits_as<float>(a.n[{}])" : "a.n[{}]"),
                          kernel.numbers.size());
    kernel.numbers.emplace_back(real ? std::bit_cast<int32_t>(parse_float(number))
                                     : std::stoi(number));
  }
  source += marked_source.substr(done);
  if (!kernel.looked_up.empty()) {
    // They are loaded first, while the kernel before it still runs.
    std::string loads;
    for (size_t i = 0; i < kernel.looked_up.size(); ++i) {
      if (kernel.looked_up[i])
        loads += fmt::format("  const int size{0} = a.sizes ? a.sizes[a.n[{0}]] : a.n[{0}];\n", i);
    }
    source.insert(source.find("  prefetch(a.ahead"), loads);
    source.insert(source.find("};"), "  const int* sizes;\n");
  }
  if (!kernel.numbers.empty())
    source.insert(source.find("};"), fmt::format("  int n[{}];\n", kernel.numbers.size()));
  kernel.source = source;
}

}  // namespace hone::compiler
