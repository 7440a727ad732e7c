#include "hone/backends/cuda/codegen/kernel_writer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "hone/backends/cuda/ir/views.hpp"
#include "hone/base/convert.hpp"

namespace hone::compiler {
namespace {

constexpr size_t kMostUnrolledLines = 256;

Scalar element_of(const Tensor& tensor, int64_t position) {
  const DType type = tensor.type();
  const Tensor one = tensor.reshaped({static_cast<int64_t>(tensor.size())}).rows(position, 1);
  if (type == DType::UInt64) return {static_cast<Number>(one.values<uint64_t>()[0]), type};
  if (type == DType::Float64) return {static_cast<Number>(one.values<double>()[0]), type};
  return {is_float(type) ? static_cast<Number>(to_floats(one)[0])
                         : static_cast<Number>(to_integers(one)[0]),
          type};
}

bool is_name(const std::string& text) { return text.find_first_of("( !") == std::string::npos; }

}  // namespace

KernelWriter KernelWriter::for_folding(bool may_pin) {
  KernelWriter writer({});
  writer.folding_ = true;
  writer.may_pin_ = may_pin;
  return writer;
}

std::string KernelWriter::key_of(const ArrayPtr& array, const Coordinates& at) const {
  std::string key = fmt::format("{} {}", fmt::ptr(array.get()), wanted_.text());
  for (const Index& index : at) key += "," + index.key();
  return key;
}

const Scalar* KernelWriter::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  }
  return nullptr;
}

void KernelWriter::line(const std::string& text) {
  lines_.push_back(std::string(2 * scopes_.size(), ' ') + text);
  ++unrolled_lines_;
}

void KernelWriter::lambda(const std::string& name, const std::string& parameters,
                          const std::function<std::string()>& body) {
  line(fmt::format("const auto {} = [&]({}) {{", name, parameters));
  scopes_.emplace_back();
  line("return " + body() + ";");
  scopes_.pop_back();
  line("};");
}

void KernelWriter::lambda(const std::string& name, const std::string& parameters, int64_t lanes,
                          const std::function<std::string()>& body) {
  const int64_t before = std::exchange(group_.lanes, lanes);
  lambda(name, parameters, [&] {
    line(fmt::format("constexpr int L = {};", lanes));
    return body();
  });
  group_.lanes = before;
}

void KernelWriter::pack_lambda(const std::string& name, const std::string& parameters, DType type,
                               int64_t lanes, const std::function<Scalar()>& element) {
  lambda(name, parameters, lanes, [&] {
    return fmt::format("pack_of<{}, L>([&](int l) {{ return {}; }})", type_name(type),
                       for_packing(element(), type).text());
  });
}

void KernelWriter::follow_late() {
  const auto first = std::ranges::find_if(lines_, [](const std::string& text) {
    return text.find("load") != std::string::npos || text.find("a.out") != std::string::npos ||
           text.ends_with('{');
  });
  lines_.insert(first, "  follow();");
}

std::string KernelWriter::pointer(const ArrayPtr& array) {
  if (std::ranges::count(reads_, array) == 0) reads_.push_back(array);
  return fmt::format("a.in{}", std::ranges::find(reads_, array) - reads_.begin());
}

Size KernelWriter::bytes_read(const Size& threads) const {
  Size bytes;
  for (const ArrayPtr& array : reads_) {
    if (const auto count = loads_.find(array.get()); count != loads_.end())
      bytes += min_of(count->second * threads, array->size()) * (bit_width(array->type) / 8);
  }
  return bytes;
}

Scalar KernelWriter::name(const Scalar& x) {
  if (x.known || (x.host && (folding_ || x.host->size))) return x;
  const std::string text = x.text();
  if (is_name(text)) return x;
  if (const Scalar* known = recall(text)) return *known;
  const std::string variable = fresh('v');
  const bool by_lane = (x.varies & kByLane) != 0;
  line(fmt::format(fmt::runtime(by_lane ? "LANES({}, {}, {});" : "const {} {} = {};"),
                   type_name(x.type), variable, text));
  Scalar named(variable + (by_lane ? "[l]" : ""), x.type, x.varies);
  named.saturated = x.saturated;
  return scopes_.back()[text] = named;
}

void KernelWriter::trip_if(const GuardSite& guard_site, const Scalar& condition) {
  const Scalar trips = wanted_ && condition;
  if (folding_ && trips.known == 1) throw misfit("an index lies outside its axis");
  if (folding_ || trips.known == 0) return;
  alarms_[guard_site.place] = pointer(guard_site.flags);
  line(fmt::format("{}alarm{}.raised |= {};", (trips.varies & kByLane) != 0 ? "EACH_LANE " : "",
                   guard_site.place, trips.text()));
}

void KernelWriter::check_fits_half(const GuardSite& guard_site, const Scalar& value) {
  const Scalar wanted = select(wanted_, as(value, DType::Float32), 0);
  alarms_[guard_site.place] = pointer(guard_site.flags);
  line(fmt::format("{}alarm{}.check_fits_half({});",
                   (wanted.varies & kByLane) != 0 ? "EACH_LANE " : "", guard_site.place,
                   wanted.text()));
}

std::string KernelWriter::alarms() const {
  std::string text;
  for (const auto& [place, flags] : alarms_)
    text += fmt::format("  Alarm alarm{0}{{{1} + {0}}};\n", place, flags);
  return text;
}

Index KernelWriter::variable(const std::string& name, const Size& count, DType type) {
  if (type == DType::Int64) wide_variables_.insert(name);
  return Index::variable(name, count);
}

Scalar KernelWriter::value(const Index& index) {
  if (index.terms().empty())
    return {index.offset(), fits_int32(index.offset()) ? DType::Int32 : DType::Int64};
  const auto magnitude = [](const Size& x) { return max_of(x, -x); };
  Size reach = magnitude(index.offset());
  for (const auto& [atom, factor] : index.terms()) reach += magnitude(factor) * (atom->high + 1);
  const DType type = fits_int32(reach) ? DType::Int32 : DType::Int64;

  std::optional<Scalar> sum;
  for (const auto& [atom, factor] : index.terms()) {
    Scalar term(atom->key, wide_variables_.contains(atom->key) ? DType::Int64 : DType::Int32,
                atom->varies);
    if (atom->kind != Atom::Kind::Variable) {
      const Scalar dividend = value(atom->dividend);
      const DType both = fits_int32(atom->divisor) ? dividend.type : DType::Int64;
      term = name(call(atom->kind == Atom::Kind::Quotient ? "quotient" : "residue",
                       {dividend, Scalar(atom->divisor, both)}));
    }
    term = as(term, type) * Scalar(factor, type);
    sum = sum ? *sum + term : term;
  }
  return surely(index.offset() == 0) ? *sum : *sum + Scalar(index.offset(), type);
}

Index KernelWriter::index(const Scalar& position, const Size& size) {
  if (surely(size <= 1)) return 0;
  const Scalar inside = clamp(position, 0, number(size - 1));
  if (inside.known || (inside.host && (folding_ || inside.host->size)))
    return to_size(inside).value();
  const Scalar whole = as(inside, fits_int32(size) ? DType::Int32 : DType::Int64);
  return Index::variable(name({whole.text(), whole.type, whole.varies}).text(), size,
                         inside.varies);
}

Scalar KernelWriter::within(const Index& index, const Size& size) {
  const auto negative = [&](const Index& x) -> Scalar {
    if (surely(x.high() < 0)) return {1, DType::Bool};
    if (surely(x.low() >= 0)) return {0, DType::Bool};
    if ((x.varies() & kByLane) == 0) return value(x) < 0;
    // If all lanes fall on one side, one test serves them, and so can one load.
    const Index coarse = x / group_.lanes;
    return value((coarse.varies() & kByLane) == 0 ? coarse : x) < 0;
  };
  return name(!negative(index) && negative(index - size));
}

Scalar KernelWriter::within(const Coordinates& at, const Sizes& shape) {
  Scalar all(1, DType::Bool);
  for (size_t axis = 0; axis < at.size(); ++axis) all = all && within(at[axis], shape[axis]);
  return name(all);
}

Scalar KernelWriter::load(const ArrayPtr& array, const Index& offset) {
  const DType type = computed_as(array->type);
  if (array->empty()) return {0, type};
  if (may_pin_ && array->constant && offset.terms().empty()) offset.offset().pinned();
  if (const auto position = offset.constant(); position && array->constant) {
    const bool inside = *position >= 0 && *position < array->size().hint();
    return inside ? element_of(*array->constant, *position) : Scalar(0, type);
  }
  const bool by_lane = ((offset.varies() | wanted_.varies) & kByLane) != 0;
  loads_[array.get()] += repeats_ * (by_lane ? group_.lanes : 1);
  return load_from(pointer(array), type, offset);
}

Scalar KernelWriter::load_from(const std::string& pointer, DType type, const Index& offset) {
  const std::string guard = wanted_.known ? "" : ", " + wanted_.text();
  const unsigned varies = offset.varies() | wanted_.varies;
  const Index first = offset - lane();
  if (group_.lanes == 1 || ((first.varies() | wanted_.varies) & kByLane) != 0 ||
      first.alignment() % group_.lanes != 0) {
    return {fmt::format("load({} + {}{})", pointer, value(offset).text(), guard), type, varies};
  }
  const std::string text =
      fmt::format("load_pack<L>({} + {}{})", pointer, value(first).text(), guard);
  if (const Scalar* known = recall(text)) return *known;
  const std::string variable = fresh('v');
  line(fmt::format("const auto {} = {};", variable, text));
  return scopes_.back()[text] = Scalar(variable + "[l]", type, varies);
}

std::string KernelWriter::last_reached(const std::vector<std::pair<Index, std::string>>& values) {
  std::vector<std::pair<std::string, std::string>> changes;
  for (size_t i = 1; i < values.size(); ++i) {
    if (values[i].second != values[i - 1].second)
      changes.emplace_back(value(values[i].first).text(), values[i].second);
  }
  const std::string key = fmt::format("{} or {}", values[0].second, changes);
  if (const Scalar* known = recall(key)) return known->text();
  std::string variable = fresh('p');
  line(fmt::format("auto {} = {};", variable, values[0].second));
  for (const auto& [start, text] : changes)
    line(fmt::format("if ({} >= 0) {} = {};", start, variable, text));
  scopes_.back()[key] = Scalar(variable, DType::Undefined);
  return variable;
}

// The address is chosen in two halves, so that loads of one channel at several pixels share the
// first.
std::optional<Scalar> KernelWriter::load_from_parts(const Arrays& parts, size_t axis,
                                                    Coordinates at) {
  if (folding_ || parts.size() < 3 || group_.lanes == 1 || (wanted_.varies & kByLane) != 0)
    return std::nullopt;
  struct Place {
    Index start;          // of the lanes, along the axis
    Index along, across;  // in memory
  };
  std::vector<Place> places;
  for (const ArrayPtr& part : parts) {
    const Index first = part->offset(at) - lane();
    const Index start = at[axis] / group_.lanes;
    if (!part->stored || !part->element || substitutes_.contains(part.get()) ||
        ((first.varies() | start.varies()) & kByLane) != 0 || first.alignment() % group_.lanes != 0)
      return std::nullopt;
    const Index along = (at[axis].varies() & kByLane) != 0 ? start * group_.lanes : at[axis];
    const Index step = along * strides_of(part->shape, part->order)[axis];
    places.push_back({start, step, first - step});
    at[axis] = at[axis] - part->shape[axis];
  }
  std::vector<std::pair<Index, std::string>> pointers;
  std::vector<std::pair<Index, std::string>> offsets;
  unsigned varies = wanted_.varies | kByLane;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [start, along, across] = places[i];
    pointers.emplace_back(start, fmt::format("{} + {}", pointer(parts[i]), value(along).text()));
    offsets.emplace_back(start, as(value(across), DType::Int64).text());
    varies |= start.varies() | across.varies();
    loads_[parts[i].get()] += repeats_ * group_.lanes;
  }
  const std::string source = last_reached(pointers);
  const std::string offset = last_reached(offsets);
  const std::string variable = fresh('v');
  line(fmt::format("const auto {} = load_pack<L>({} + {}, {});", variable, source, offset,
                   wanted_.text()));
  return Scalar(variable + "[l]", computed_as(parts[0]->type), varies);
}

Scalar KernelWriter::compute(const ArrayPtr& array, const Coordinates& at) {
  if (!array->element || (array->stored && !folding_) || array->scatter || array->contraction ||
      (array->matvec && folding_))
    return load(array, array->offset(at));
  if (array->reduction && !folding_) {
    unsigned varies = wanted_.varies;
    for (const Index& index : at) varies |= index.varies();
    if (loops_ > 0 || (varies & (kByMember | (group_.lanes_reduce ? kByLane : 0U))) != 0)
      throw MustStore{array};
  }
  return as(array->element(*this, at), array->type);
}

Scalar KernelWriter::at(const ArrayPtr& array, const Coordinates& at) {
  if (const auto found = substitutes_.find(array.get()); found != substitutes_.end())
    return found->second(*this, at);
  const std::string key = key_of(array, at);
  if (const Scalar* known = recall(key)) return *known;
  const Scalar result = name(compute(array, at));
  if (array->guard_site && !array->element && !result.known)
    check_fits_half(*array->guard_site, result);
  return scopes_.back()[key] = result;
}

void KernelWriter::load_constants(const ArrayPtr& array, const Coordinates& at) {
  if (array->fixed) {
    this->at(array, at);
  } else if (!array->stored && (array->formula || array->reshapes)) {
    for (const ArrayPtr& source : array->sources)
      load_constants(source, array->formula ? at : array->locate(at));
  }
}

Scalar KernelWriter::at_if(const Scalar& condition, const ArrayPtr& array, const Coordinates& at,
                           const Scalar& otherwise) {
  if (condition.known == 0 || array->empty()) return otherwise;
  const Scalar before = std::exchange(wanted_, name(wanted_ && condition));
  const Scalar result = this->at(array, at);
  wanted_ = before;
  return name(select(condition, result, otherwise));
}

Scalar KernelWriter::accumulate(Reducer reducer, DType type, const std::string& loop,
                                bool across_lanes, const std::function<Scalars()>& body) {
  const size_t start = lines_.size();
  if (!loop.empty()) {
    line(loop + " {");
    scopes_.emplace_back();
    ++loops_;
  }
  const Scalars terms = body();
  unsigned varies = 0;
  for (const Scalar& term : terms) varies |= term.varies;
  const bool by_lane = !across_lanes && (varies & kByLane) != 0;
  const std::string variable = fresh('r');
  const Scalar total(variable + (by_lane ? "[l]" : "[0]"), type,
                     by_lane ? varies : varies & ~kByLane);
  for (const Scalar& term : terms) {
    line(fmt::format("{}{} = {};", by_lane || across_lanes ? "EACH_LANE " : "", total.text(),
                     call(function_of(reducer), {total, as(term, type)}).text()));
  }
  if (!loop.empty()) {
    --loops_;
    scopes_.pop_back();
    line("}");
  }
  // Only now is it known whether each lane needs a total of its own.
  line(fmt::format(fmt::runtime(by_lane ? "LANES({}, {}, {});" : "{} {}[1] = {{{}}};"),
                   type_name(type), variable, neutral(reducer, type).text()));
  std::rotate(lines_.begin() + start, lines_.end() - 1, lines_.end());
  return total;
}

Scalar KernelWriter::fold(Reducer reducer, DType type, const Size& length, const Body& body) {
  type = computed_as(type);
  if (folding_ && !may_pin_ && !length.constant()) return {"unknown", type};
  if (folding_ || length.constant().value_or(2) <= 1) {
    Scalar total = neutral(reducer, type);
    for (int64_t i = 0; i < length.pinned(); ++i) {
      const Scalar term = as(body(i), type);
      total = i == 0 ? term : name(call(function_of(reducer), {total, term}));
    }
    return total;
  }
  const std::string step = fresh('k');
  const bool brief = length.constant() && length.hint() <= 16;
  const std::string loop = fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", step,
                                       brief ? length.text() : marked(length));
  const size_t start = lines_.size();
  const size_t before = unrolled_lines_;
  const Size outer = std::exchange(repeats_, repeats_ * length);
  Scalar total = accumulate(reducer, type, loop, false,
                            [&] { return Scalars{body(Index::variable(step, length))}; });
  repeats_ = outer;
  // Nested loops that are all unrolled would take minutes to compile.
  const size_t unrolled = (unrolled_lines_ - before) * length.hint();
  const bool unrolls = brief && unrolled <= kMostUnrolledLines;
  if (unrolls) unrolled_lines_ = before + unrolled;
  std::string& header = lines_[start + 1];  // after the total's declaration
  if (brief) header.insert(header.find("for"), unrolls ? "UNROLL " : "KEEP_LOOP ");
  return total;
}

Scalar KernelWriter::fold_over(Reducer reducer, DType type, const Scalar& length,
                               const std::function<Scalar(const Scalar&)>& body) {
  if (folding_) return {"unknown", type};
  // The loop serves the lane that needs it longest.
  const Scalar own = name(as(length, DType::Int32));
  const Scalar longest =
      accumulate(Reducer::Max, DType::Int32, "", true, [&] { return Scalars{own}; });
  const Scalar step(fresh('k'), DType::Int32);
  return accumulate(
      reducer, type,
      fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", step.text(), longest.text()), false,
      [&] { return Scalars{select(step < own, body(step), neutral(reducer, type))}; });
}

std::pair<Index, Scalar> KernelWriter::piece(int64_t round, const Size& pieces) {
  const Index place = Index::variable("member", group_.members, kByMember) + round * group_.members;
  if (surely(place.high() < pieces)) return {place, Scalar(1, DType::Bool)};
  return {index(value(place), pieces), name(value(place) < number(pieces))};
}

Scalar KernelWriter::reduce(Reducer reducer, DType type, const Size& length, const Body& body) {
  type = computed_as(type);
  if (folding_ || (group_.members == 1 && !group_.lanes_reduce))
    return fold(reducer, type, length, body);
  const bool across = group_.lanes_reduce && length.alignment() % group_.lanes == 0;
  const Size pieces = across ? length / group_.lanes : length;
  const auto step_at = [&](const Index& place) {
    return across ? place * group_.lanes + lane() : place;
  };
  const int64_t rounds = ceil_div(pieces.high(), group_.members);
  std::string loop;
  const std::string step = fresh('k');
  if (rounds > kMostPieces) {
    loop = fmt::format("UNROLL_BY_4 for (int {0} = {3}; {0} < {1}; {0} += {2})", step,
                       marked(pieces), group_.members, group_.members > 1 ? "member" : "0");
  }
  const Size outer =
      std::exchange(repeats_, repeats_ * (loop.empty() ? 1 : ceil_div(pieces, group_.members)));
  Scalar total = accumulate(reducer, type, loop, across, [&] {
    if (!loop.empty()) return Scalars{body(step_at(Index::variable(step, pieces, kByMember)))};
    Scalars terms;
    for (int64_t round = 0; round < rounds; ++round) {
      const auto [place, exists] = piece(round, pieces);
      terms.push_back(select(exists, as(body(step_at(place)), type), neutral(reducer, type)));
    }
    return terms;
  });
  repeats_ = outer;
  if (group_.members > 1) {
    const std::string text = total.text();
    line(fmt::format("share<{}, {}>({}, [](auto x, auto y) {{ return {}(x, y); }});",
                     group_.members, group_.spacing, text.substr(0, text.find('[')),
                     function_of(reducer)));
  }
  total.varies &= ~kByMember;
  return total;
}

}  // namespace hone::compiler
