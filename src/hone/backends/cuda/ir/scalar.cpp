#include "hone/backends/cuda/ir/scalar.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "hone/backends/cuda/sizes/bucket.hpp"
#include "hone/base/minifloat.hpp"
#include "hone/base/names.hpp"

namespace hone::compiler {
namespace {

constexpr Named<DType> kTypeNames[] = {
    {"float", DType::Float32},   {"double", DType::Float64}, {"half", DType::Float16},
    {"bfloat", DType::BFloat16}, {"bool", DType::Bool},      {"i8", DType::Int8},
    {"i16", DType::Int16},       {"int", DType::Int32},      {"i64", DType::Int64},
    {"u8", DType::UInt8},        {"u16", DType::UInt16},     {"u32", DType::UInt32},
    {"u64", DType::UInt64},      {"fp8", DType::Float8E4M3},
};

bool is_unsigned(DType type) { return type_name(type).starts_with('u'); }

Number fit(Number x, DType type) {
  switch (type) {
    case DType::Float16:
      return from_fp16(to_fp16(static_cast<float>(x)));
    case DType::BFloat16:
      return from_bf16(to_bf16(static_cast<float>(x)));
    case DType::Float8E4M3:
      return from_fp8(to_fp8(static_cast<float>(x)));
    case DType::Float32:
      return static_cast<float>(x);
    case DType::Float64:
    case DType::Undefined:
      return static_cast<double>(x);
    case DType::Bool:
      return x != 0 ? 1 : 0;
    default:
      if (!std::isfinite(x)) return 0;
      const Number span = std::ldexp(1.0L, bit_width(type));
      const Number whole = std::trunc(x) + 0;  // no negative zero
      return whole - span * std::floor(whole / span + (is_unsigned(type) ? 0 : 0.5L));
  }
}

using Function = Number (*)(Number, Number);

// What the host can compute as a GPU would; else null. Integer quotients are cut by fit().
Function on_host(const std::string& function) {
  static const std::map<std::string, Function> functions = {
      {"+", [](Number a, Number b) { return a + b; }},
      {"-", [](Number a, Number b) { return a - b; }},
      {"*", [](Number a, Number b) { return a * b; }},
      {"sum", [](Number a, Number b) { return a + b; }},
      {"product", [](Number a, Number b) { return a * b; }},
      {"divide", [](Number a, Number b) { return a / b; }},
      {"modulo", [](Number a, Number b) { return std::fmod(a, b); }},
      {"larger", [](Number a, Number b) { return a > b || std::isnan(a) ? a : b; }},
      {"smaller", [](Number a, Number b) { return a < b || std::isnan(a) ? a : b; }},
      {"pow", [](Number a, Number b) { return std::pow(a, b); }},
      {"sqrt", [](Number a, Number) { return std::sqrt(a); }},
      {"floor", [](Number a, Number) { return std::floor(a); }},
      {"ceil", [](Number a, Number) { return std::ceil(a); }},
      {"rint", [](Number a, Number) { return std::nearbyint(a); }},
      {"magnitude", [](Number a, Number) { return std::abs(a); }},
  };
  const auto found = functions.find(function);
  return found != functions.end() ? found->second : nullptr;
}

bool is_index_type(DType type) { return type == DType::Int32 || type == DType::Int64; }

Number value_at(const Scalar& x, Point& point) { return x.known ? *x.known : x.host->at(point); }

// As a Size, if it is known to be a whole number. Huge ones, which stand for "no end", are left
// out.
std::optional<Size> whole(const Scalar& x) {
  if (!x.known) return x.host ? x.host->size : std::nullopt;
  if (std::abs(*x.known) > 0x1p40L || *x.known != std::trunc(*x.known)) return std::nullopt;
  return static_cast<int64_t>(*x.known);
}

// Whether the type holds every value of the size.
bool holds(DType type, const Size& size) {
  if (is_index_type(type)) return type == DType::Int64 || fits_int32(size);
  const int64_t most = int64_t{1} << (type == DType::Float64 ? 53 : 24);
  return is_float(type) && size.low() >= -most && size.high() <= most;
}

// The function in the arithmetic of sizes, where that is exact. Shapes that a model works out so
// can then be seen to equal others.
std::optional<Size> exactly(const std::string& function, const Scalars& x) {
  const auto a = whole(x.front());
  const auto b = whole(x.back());
  if (!a || !b) return std::nullopt;
  if (function == "+" || function == "sum") return *a + *b;
  if (function == "-") return *a - *b;
  if (function == "*" || function == "product") return *a * *b;
  if (function == "larger") return max_of(*a, *b);
  if (function == "smaller") return min_of(*a, *b);
  if (function == "floor" || function == "ceil" || function == "rint") return a;
  if (!surely(*a >= 0) || !surely(*b > 0)) return std::nullopt;
  if (function == "modulo") return *a % *b;
  if (function != "divide") return std::nullopt;
  return is_float(x[0].type) ? exact_quotient(*a, *b) : *a / *b;
}

// Gives `result` a value on the host, if all of `x` have one.
Scalar derived(Scalar result, const Scalars& x,
               const std::function<Number(const Scalars&, Point&)>& f,
               const std::optional<Size>& size = std::nullopt) {
  Bucket* bucket = nullptr;
  for (const Scalar& operand : x) {
    if (!operand.known && !operand.host) return result;
    if (operand.host) bucket = operand.host->bucket;
  }
  const DType type = result.type;
  const bool exact = size && holds(type, *size);
  if (exact && size->constant()) return {static_cast<Number>(size->hint()), type};
  if (exact && is_index_type(type)) return {*size, type};
  if (bucket == nullptr) return result;
  result.host = std::make_shared<const HostValue>(HostValue{
      bucket, [=](Point& point) { return fit(f(x, point), type); }, exact ? size : std::nullopt});
  return result;
}

// `text` is how a kernel applies the function to `x`.
Scalar applied(const std::string& function, const Scalars& x,
               const std::function<std::string()>& text) {
  const Function f = on_host(function);
  if (f != nullptr && x.front().known && x.back().known)
    return {f(*x.front().known, *x.back().known), x[0].type};
  unsigned varies = 0;
  for (const Scalar& operand : x) varies |= operand.varies;
  Scalar result(text(), x[0].type, varies);
  if (f == nullptr) return result;
  return derived(
      result, x,
      [f](const Scalars& v, Point& point) {
        return f(value_at(v.front(), point), value_at(v.back(), point));
      },
      exactly(function, x));
}

Scalars unify(Scalars operands) {
  const auto rank = [](DType type) {
    return type == DType::Undefined ? 0 : (is_float(type) ? 100 : 1) + bit_width(type);
  };
  const DType type =
      std::ranges::max(operands, {}, [&](const Scalar& x) { return rank(x.type); }).type;
  for (Scalar& operand : operands) operand = as(operand, type);
  return operands;
}

unsigned variation(const Scalars& operands) {
  unsigned bits = 0;
  for (const Scalar& operand : operands) bits |= operand.varies;
  return bits;
}

template <typename Test>
Scalar compare(const Scalar& a, const char* symbol, const Scalar& b, Test test) {
  const Scalars x = unify({a, b});
  if (a.known && b.known) return {test(*x[0].known, *x[1].known) ? 1.0L : 0.0L, DType::Bool};
  if (const auto left = whole(x[0]), right = whole(x[1]); left && right) {
    // The test has one answer for all negative differences, one for 0 and one for all positive.
    const Size difference = *left - *right;
    const bool low = test(difference.low(), 0);
    if (low == test(difference.high(), 0) &&
        (difference.low() > 0 || difference.high() < 0 || low == test(0, 0)))
      return {low ? 1.0L : 0.0L, DType::Bool};
  }
  return derived(
      {fmt::format("({} {} {})", x[0].text(), symbol, x[1].text()), DType::Bool, variation(x)}, x,
      [test](const Scalars& v, Point& point) {
        return test(value_at(v[0], point), value_at(v[1], point)) ? 1.0L : 0.0L;
      });
}

Number first_value(const Scalars& x, Point& point) { return value_at(x[0], point); }

}  // namespace

bool is_supported(DType type) {
  return std::ranges::count(kTypeNames, type, &Named<DType>::value) > 0;
}

std::string type_name(DType type) { return name_of(kTypeNames, type); }

Scalar::Scalar(Number number, DType type) : type(computed_as(type)), known(fit(number, type)) {}

Scalar::Scalar(const Size& size, DType type) : type(type) {
  if (const auto value = size.constant()) {
    known = fit(static_cast<Number>(*value), type);
    return;
  }
  host = std::make_shared<const HostValue>(
      HostValue{size.polynomial()->bucket,
                [size](Point& point) { return static_cast<Number>(size.at(point)); }, size});
}

Scalar number(const Size& size) {
  if (const auto value = size.constant()) return static_cast<double>(*value);
  return {size, fits_int32(size) ? DType::Int32 : DType::Int64};
}

std::optional<Size> to_size(const Scalar& x) {
  // Sums of sizes must not overflow, and no axis is that long.
  const auto cut = [](Number value) {
    return static_cast<int64_t>(std::clamp(std::isnan(value) ? 0 : value, -0x1p60L, 0x1p60L));
  };
  if (x.known) return cut(*x.known);
  if (!x.host) return std::nullopt;
  if (x.host->size) return x.host->size;
  return x.host->bucket->computed(x.text(), [=](Point& point) { return cut(x.host->at(point)); });
}

std::optional<Number> pinned(const Scalar& x) {
  if (!x.host) return x.known;
  if (x.host->size) return x.host->size->pinned();
  Point hints = x.host->bucket->hints();
  const Number value = x.host->at(hints);
  const auto is_same = [=](Point& point) { return x.host->at(point) == value ? 1 : 0; };
  x.host->bucket->computed("same " + x.text(), is_same).pinned();
  return value;
}

std::string marked(const Size& size) {
  if (!size.constant()) {
    const auto mark = [&](const Size& part) {
      return fmt::format("{}{}{}{}", kNumberStart, kSizeMark,
                         size.polynomial()->bucket->number_of(part), kNumberEnd);
    };
    if (fits_int32(size)) return mark(size);
    constexpr int64_t kUnit = 1 << 30;
    return fmt::format("(i64({}) * {} + {})", mark(size / kUnit), kUnit, mark(size % kUnit));
  }
  const int64_t number = size.hint();
  if (number != static_cast<int32_t>(number))
    return fmt::format("i64({}ULL)", static_cast<uint64_t>(number));
  return fmt::format("{}{}{}", kNumberStart, number, kNumberEnd);
}

std::string Scalar::text() const {
  if (!known && text_.empty())
    return fmt::format("{}({})", type_name(type), marked(host->size.value()));
  if (!known) return text_;
  const Number x = *known;
  if (type == DType::Bool) return x != 0 ? "true" : "false";
  if (is_integer(type)) {
    const std::string number = x > 0x1p62L ? fmt::format("{}ULL", static_cast<uint64_t>(x))
                                           : marked(static_cast<int64_t>(x));
    // In C++ the least int, written out, is a long.
    return type == DType::Int32 && x != INT32_MIN ? number
                                                  : fmt::format("{}({})", type_name(type), number);
  }
  if (!std::isfinite(x)) {
    return fmt::format("{}({})", type_name(type),
                       std::isnan(x) ? "not_a_number()" : (x > 0 ? "infinity()" : "-infinity()"));
  }
  if (type == DType::Float64) return fmt::format("({:#})", static_cast<double>(x));
  return fmt::format("{}{:#}f{}", kNumberStart, static_cast<float>(x), kNumberEnd);
}

Scalar lowest(DType type) {
  if (is_float(type)) return {-std::numeric_limits<Number>::infinity(), type};
  return {type == DType::Bool || is_unsigned(type) ? 0 : -std::ldexp(1.0L, bit_width(type) - 1),
          type};
}

Scalar highest(DType type) {
  if (is_float(type)) return {std::numeric_limits<Number>::infinity(), type};
  return {*lowest(type).known + std::ldexp(1.0L, bit_width(type)) - 1, type};
}

Scalar as(const Scalar& x, DType type) {
  type = computed_as(type);
  if (x.type == type) return x;
  if (x.known) return {*x.known, type};
  Scalar result = derived({fmt::format("{}({})", type_name(type), x.text()), type, x.varies}, {x},
                          first_value, whole(x));
  return result.host && type == DType::Int64 ? Scalar(to_size(result).value(), type) : result;
}

Scalar convert(const Scalar& x, DType type) {
  if (!is_narrow_float(type)) return as(x, type);
  if (x.known) return {*x.known, type};
  return derived(
      {fmt::format("rounded<{}>({})", type_name(type), as(x, type).text()), DType::Float32,
       x.varies},
      {x}, [type](const Scalars& v, Point& point) { return fit(value_at(v[0], point), type); });
}

Scalar saturate(const Scalar& x, DType type) {
  if (!is_float(type) && (type != DType::Int8 || x.known))
    return as(clamp(call("rint", {x}), lowest(type), highest(type)), type);
  Scalar result = is_float(type) ? convert(x, type)
                                 : Scalar(fmt::format("narrow<i8>({})", x.text()), type, x.varies);
  if (x.type == DType::Float32)
    result.saturated = std::make_shared<std::pair<Scalar, DType>>(x, type);
  return result;
}

Scalar for_packing(const Scalar& x, DType type) {
  return x.saturated && x.saturated->second == type ? x.saturated->first : x;
}

Scalar call(const std::string& function, const Scalars& arguments) {
  const Scalars x = unify(arguments);
  return applied(function, x, [&] {
    std::vector<std::string> texts;
    for (const Scalar& argument : x) texts.push_back(argument.text());
    return fmt::format("{}({})", function, fmt::join(texts, ", "));
  });
}

Scalar infix(const Scalar& a, const std::string& symbol, const Scalar& b) {
  const Scalars x = unify({a, b});
  const DType type = x[0].type;
  if (symbol == "*" && (a.known == 1 || b.known == 1)) return x[a.known == 1 ? 1 : 0];
  // C++ would widen a narrow integer.
  return applied(symbol, x, [&] {
    return fmt::format("{}({} {} {})", bit_width(type) < 32 ? type_name(type) : "", x[0].text(),
                       symbol, x[1].text());
  });
}

Scalar select(const Scalar& condition, const Scalar& yes, const Scalar& no) {
  const Scalars x = unify({yes, no});
  if (condition.known) return x[*condition.known != 0 ? 0 : 1];
  return derived({fmt::format("({} ? {} : {})", condition.text(), x[0].text(), x[1].text()),
                  x[0].type, variation(x) | condition.varies},
                 {condition, x[0], x[1]}, [](const Scalars& v, Point& point) {
                   return value_at(v[value_at(v[0], point) != 0 ? 1 : 2], point);
                 });
}

Scalar operator-(const Scalar& x) { return x * -1; }
Scalar operator/(const Scalar& a, const Scalar& b) { return call("divide", {a, b}); }
Scalar operator<(const Scalar& a, const Scalar& b) { return compare(a, "<", b, std::less()); }
Scalar operator<=(const Scalar& a, const Scalar& b) {
  return compare(a, "<=", b, std::less_equal());
}
Scalar equal(const Scalar& a, const Scalar& b) { return compare(a, "==", b, std::equal_to()); }

Scalar operator!(const Scalar& x) {
  if (x.known) return {*x.known == 0 ? 1.0L : 0.0L, DType::Bool};
  return derived({"!" + x.text(), DType::Bool, x.varies}, {x}, [](const Scalars& v, Point& point) {
    return value_at(v[0], point) == 0 ? 1.0L : 0.0L;
  });
}

Scalar operator&&(const Scalar& a, const Scalar& b) {
  if (a.known) return *a.known != 0 ? b : a;
  if (b.known) return *b.known != 0 ? a : b;
  return derived(
      {fmt::format("({} && {})", a.text(), b.text()), DType::Bool, a.varies | b.varies}, {a, b},
      [](const Scalars& v, Point& point) { return value_at(v[0], point) * value_at(v[1], point); });
}

Scalar operator||(const Scalar& a, const Scalar& b) { return !(!a && !b); }

std::string function_of(Reducer reducer) {
  constexpr const char* kNames[] = {"sum", "product", "larger", "smaller"};
  return kNames[static_cast<int>(reducer)];
}

Scalar neutral(Reducer reducer, DType type) {
  if (reducer == Reducer::Max) return lowest(type);
  if (reducer == Reducer::Min) return highest(type);
  return {reducer == Reducer::Sum ? 0.0L : 1.0L, type};
}

}  // namespace hone::compiler
