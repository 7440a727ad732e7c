#include "hone/passes/expand/builder.hpp"

#include "hone/base/convert.hpp"

namespace hone::expand {

bool Builder::wants(size_t output) const {
  return node_.output(output) != nullptr && node_.output(output)->is_used();
}

int64_t Builder::integer(const std::string& name, int64_t fallback) const {
  return node_.get(name, fallback);
}

Attributes Builder::attributes_but(std::initializer_list<const char*> names) const {
  Attributes attributes = node_.attributes;
  for (const char* name : names) attributes.erase(name);
  return attributes;
}

Values Builder::emit(const std::string& op, const Values& inputs, Attributes attributes,
                     const std::vector<DType>& types) const {
  Values given = inputs;
  while (!given.empty() && given.back() == nullptr) given.pop_back();
  Node& added = *node_.graph().add_node(node_.name() + "/" + op, op, given, &node_);
  added.attributes = std::move(attributes);
  added.origins = node_.origins;
  added.origins.insert(added.origins.begin(), node_.name());
  for (size_t i = 0; i < types.size(); ++i)
    added.set_output(i, node_.graph().add_value(added.name(), types[i]));
  return added.outputs();
}

Value* Builder::operator()(const std::string& op, const Values& inputs, Attributes attributes,
                           DType type) const {
  return emit(op, inputs, std::move(attributes),
              {type == DType::Undefined ? inputs.at(0)->type : type})[0];
}

Value* Builder::constant(Tensor tensor) const {
  return node_.graph().add_constant(node_.name() + "/constant", std::move(tensor));
}

Value* Builder::scalar(double value, DType type) const {
  return constant(hone::cast(Tensor::from(DType::Float64, {}, std::vector{value}), type));
}

Value* Builder::list(const Shape& values) const {
  return constant(Tensor::integers({std::ssize(values)}, values));
}

Value* Builder::cast(Value* x, DType type) const {
  return x->type == type ? x : (*this)("Cast", {x}, {{"to", static_cast<int64_t>(type)}}, type);
}

Value* Builder::add(Value* x, Value* addend) const {
  return addend != nullptr ? (*this)("Add", {x, addend}) : x;
}

Value* Builder::times(Value* x, double factor) const {
  return factor != 1 ? (*this)("Mul", {x, scalar(factor, x->type)}) : x;
}

Value* Builder::compare(const char* op, Value* a, Value* b) const {
  return (*this)(op, {a, b}, {}, DType::Bool);
}

Value* Builder::where(Value* condition, Value* yes, Value* no) const {
  return (*this)("Where", {condition, yes, no}, {}, yes->type);
}

Value* Builder::reduce(const std::string& op, Value* x, const Shape& axes, bool keep) const {
  Attributes attributes{{"keepdims", int64_t{keep}}};
  if (axes.empty()) return (*this)(op, {x}, attributes);
  if (opset_ >= 18 || op == "ReduceSum") return (*this)(op, {x, list(axes)}, attributes);
  attributes["axes"] = axes;
  return (*this)(op, {x}, attributes);
}

Value* Builder::reshape(Value* x, const Shape& shape) const {
  return (*this)("Reshape", {x, list(shape)});
}

Value* Builder::unsqueeze(Value* x, const Shape& axes) const {
  return (*this)("Unsqueeze", {x, list(axes)});
}

Value* Builder::transpose(Value* x, const Shape& order) const {
  return (*this)("Transpose", {x}, {{"perm", order}});
}

Value* Builder::concat(const Values& parts, int64_t axis) const {
  return (*this)("Concat", parts, {{"axis", axis}});
}

Values Builder::split(Value* x, int64_t axis, const Shape& sizes) const {
  return emit("Split", {x, list(sizes)}, {{"axis", axis}}, std::vector(sizes.size(), x->type));
}

Value* Builder::slice(Value* x, int64_t axis, Value* start, Value* end, int64_t step) const {
  return (*this)("Slice",
                 {x, start, end != nullptr ? end : list({INT32_MAX}), list({axis}), list({step})});
}

Value* Builder::size(Value* x, int64_t axis) const {
  // The shape of an output may be merely declared.
  if (const auto known = fixed_size(x, axis); known && !x->is_output()) return list({*known});
  return (*this)("Gather", {(*this)("Shape", {x}, {}, DType::Int64), list({axis})});
}

Value* Builder::positions(Value* size) const {
  return (*this)("Range",
                 {scalar(0, DType::Int64), (*this)("Squeeze", {size}), scalar(1, DType::Int64)});
}

}  // namespace hone::expand
