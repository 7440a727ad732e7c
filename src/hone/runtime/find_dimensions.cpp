// Finds what a model demands of its free dimensions by asking whether it takes one shape or
// another.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "hone/base/text.hpp"
#include "hone/data/samples.hpp"
#include "hone/runtime/dimensions.hpp"

namespace hone {
namespace {

// Strides of convolutional networks, and sides of patches and windows.
constexpr int64_t kSteps[] = {1, 2, 3, 4, 7, 8, 14, 16, 28, 32, 56, 64, 112, 128};
constexpr size_t kMostRelated = 6;
constexpr int64_t kLargestTried = 1 << 20;

// Axis 0 of an input is the batch only if nothing says that it is something else.
bool is_batch(const TensorSpec& input, size_t axis, const std::vector<TensorSpec>& inputs) {
  if (!input.dims) return false;
  const std::string name = lowercase((*input.dims)[axis].name);
  return contains_any(name, {"batch"}) ||
         (batch_axis(input, inputs) == axis && input.dims->size() > 1);
}

// ONNX Runtime's attention operators read the total as a value, so no shape arithmetic shows that
// it is a sum. A caller who keeps the past in a longer buffer does not hold to it.
bool total_is_sum(const std::vector<TensorSpec>& inputs, const ShapeMap& example) {
  std::map<std::string, int64_t> sizes;
  for (const TensorSpec& input : inputs) {
    const auto shape = example.find(input.name);
    if (!input.dims || shape == example.end()) continue;
    for (size_t i = 0; i < std::min(input.dims->size(), shape->second.size()); ++i)
      sizes[(*input.dims)[i].name] = shape->second[i];
  }
  return sizes["total_sequence_length"] == sizes["past_sequence_length"] + sizes["sequence_length"];
}

// What the names alone say.
Dimensions declared(const std::vector<TensorSpec>& inputs, const ShapeMap& example) {
  std::map<std::string, size_t> named;
  const auto is_named = [&](std::string_view name) {
    return std::ranges::any_of(inputs, [&](const TensorSpec& input) {
      return std::ranges::count(input.dims.value_or(Dims()), trim(name), &Dim::name) > 0;
    });
  };
  const auto addends_of = [&](const std::string& name) {
    const bool is_total = name == "total_sequence_length" && total_is_sum(inputs, example);
    const auto parts =
        split(is_total ? "past_sequence_length + sequence_length" : std::string_view(name), "+");
    return parts.size() == 2 && std::ranges::all_of(parts, is_named) && !trim(parts[0]).empty() &&
                   !trim(parts[1]).empty()
               ? std::vector{std::string(trim(parts[0])), std::string(trim(parts[1]))}
               : std::vector<std::string>();
  };
  Dimensions result;
  for (const bool sums : {false, true}) {
    for (const TensorSpec& input : inputs) {
      if (!input.dims && !example.contains(input.name)) continue;
      const Dims dims = input.dims ? *input.dims : Dims(example.at(input.name).size());
      std::vector<Dimensions::Axis>& axes = result.inputs[input.name];
      axes.resize(dims.size());
      for (size_t i = 0; i < dims.size(); ++i) {
        const std::vector<std::string> addends = addends_of(dims[i].name);
        if (addends.empty() == sums) continue;
        if (dims[i].fixed()) {
          axes[i].constant = dims[i].size;
        } else if (sums) {
          axes[i].addends = {named.at(addends[0]), named.at(addends[1])};
        } else {
          const std::string name =
              dims[i].name.empty() ? fmt::format("{}[{}]", input.name, i) : dims[i].name;
          const auto [entry, added] = named.try_emplace(name, result.free.size());
          if (added) result.free.push_back({name, input.name, i, is_batch(input, i, inputs)});
          axes[i].addends = {entry->second};
        }
      }
    }
  }
  return result;
}

class Search {
 public:
  Search(Dimensions dimensions, const ShapeCheck& takes)
      : found_(std::move(dimensions)), takes_(takes) {}

  Dimensions run(const ShapeMap& example) {
    if (!find_base(example)) return found_;
    std::vector<size_t> stuck;
    for (size_t i = 0; i < base_.size(); ++i) {
      if (!add_move({i}, /*both_ways=*/true)) stuck.push_back(i);
    }
    find_joint_moves(stuck);
    // Those that are left stand at a limit, or cannot change at all.
    for (const size_t i : stuck) {
      if (!is_moved(i) && !add_move({i}, /*both_ways=*/false)) moves_.push_back({{i}, 0});
    }
    rename();
    find_limits();
    return found_;
  }

 private:
  // Dimensions that may grow by `step` together. The first is in no other move, and names it.
  struct Move {
    std::vector<size_t> members;
    int64_t step;
  };

  bool takes(const Shape& values) const { return takes_(found_.shapes(values)); }

  bool find_base(const ShapeMap& example) {
    std::vector<Shape> guesses;
    if (!example.empty()) {
      // A size of 1 broadcasts, and so hides what it is tied to.
      guesses = {found_.values(example), found_.values(example)};
      std::ranges::replace(guesses[0], 1, 2);
    }
    for (const int64_t size : {64, 224, 256, 3, 16384}) {
      Shape all;
      for (const Dimension& dimension : found_.free) all.push_back(dimension.is_batch ? 2 : size);
      guesses.push_back(all);
      // One may be the sum of two others, or one more than another.
      for (size_t i = 0; size == 64 && i < all.size() && all.size() <= kMostRelated; ++i) {
        for (const int64_t more : {size, int64_t{1}}) guesses.emplace_back(all)[i] += more;
      }
    }
    const auto good =
        std::ranges::find_if(guesses, [&](const Shape& guess) { return takes(guess); });
    if (good != guesses.end()) base_ = *good;
    return good != guesses.end();
  }

  bool add_move(std::vector<size_t> members, bool both_ways) {
    const auto by_base = [&](size_t i) { return base_[i]; };
    std::ranges::stable_sort(members, {}, by_base);
    const auto moves_by = [&](int64_t change) {
      Shape values = base_;
      for (const size_t i : members) values[i] += change;
      return values[members[0]] > 0 && takes(values);
    };
    for (const int64_t step : kSteps) {
      if (members.size() > 1 && step != 1 && step != 32) continue;
      const auto goes = [&](int64_t way) {
        return moves_by(way * step) && moves_by(2 * way * step) && moves_by(3 * way * step);
      };
      if (both_ways ? goes(1) && (base_[members[0]] <= step || moves_by(-step))
                    : goes(1) || goes(-1)) {
        moves_.push_back({members, step});
        return true;
      }
    }
    return false;
  }

  bool is_moved(size_t i) const {
    return std::ranges::any_of(
        moves_, [&](const Move& move) { return std::ranges::count(move.members, i) > 0; });
  }

  // Tries the sets of stuck dimensions, the smallest first. Of many, only those of equal size.
  void find_joint_moves(const std::vector<size_t>& stuck) {
    std::vector<std::vector<size_t>> sets;
    for (unsigned bits = 1; stuck.size() <= kMostRelated && bits < 1U << stuck.size(); ++bits) {
      std::vector<size_t>& set = sets.emplace_back();
      for (size_t i = 0; i < stuck.size(); ++i) {
        if ((bits >> i & 1) != 0) set.push_back(stuck[i]);
      }
    }
    if (stuck.size() > kMostRelated) {
      std::map<int64_t, std::vector<size_t>> by_size;
      for (const size_t i : stuck) by_size[base_[i]].push_back(i);
      for (const auto& [size, set] : by_size) sets.push_back(set);
    }
    std::ranges::stable_sort(sets, {}, &std::vector<size_t>::size);
    for (const std::vector<size_t>& set : sets) {
      const auto leads_one = [&](const Move& move) {
        return std::ranges::count(set, move.members[0]) > 0;
      };
      const size_t smallest = std::ranges::min(set, {}, [&](size_t i) { return base_[i]; });
      if (set.size() > 1 && !is_moved(smallest) && std::ranges::none_of(moves_, leads_one))
        add_move(set, /*both_ways=*/true);
    }
  }

  // The moves become the dimensions.
  void rename() {
    std::ranges::sort(moves_, {}, [](const Move& move) { return move.members[0]; });
    for (auto& [name, axes] : found_.inputs) {
      for (Dimensions::Axis& axis : axes) {
        for (const size_t old : std::exchange(axis.addends, {})) {
          axis.constant += base_[old];
          for (size_t i = 0; i < moves_.size(); ++i) {
            if (std::ranges::count(moves_[i].members, old) == 0) continue;
            axis.addends.push_back(i);
            axis.constant -= base_[moves_[i].members[0]];
          }
        }
      }
    }
    const std::vector<Dimension> old = std::exchange(found_.free, {});
    const Shape old_base = std::exchange(base_, {});
    for (const Move& move : moves_) {
      found_.free.push_back(old[move.members[0]]);
      base_.push_back(old_base[move.members[0]]);
    }
  }

  // How many steps of `way` dimension i can go from `start`, up to `most`. It takes those that the
  // model accepts to come first.
  int64_t farthest(const Shape& start, size_t i, int64_t way, int64_t most) const {
    const auto reaches = [&](int64_t steps) {
      Shape values = start;
      values[i] += steps * way;
      return takes(values);
    };
    if (most == 0 || reaches(most)) return most;
    int64_t good = 0;
    while (most - good > 1) {
      const int64_t middle = std::min(good + (most - good) / 2, 2 * good + 64);
      (reaches(middle) ? good : most) = middle;
    }
    return good;
  }

  // A past, or else any part of a sum. What comes behind a past is never empty.
  bool may_be_empty(size_t i) const {
    const auto is_past = [&](size_t dimension) {
      return contains_any(lowercase(found_.free[dimension].name), {"past"});
    };
    return is_past(i) || std::ranges::any_of(found_.inputs, [&](const auto& input) {
             return std::ranges::any_of(input.second, [&](const Dimensions::Axis& axis) {
               return axis.is_derived() && std::ranges::count(axis.addends, i) > 0 &&
                      std::ranges::none_of(axis.addends, is_past);
             });
           });
  }

  void find_limits() {
    Shape least = base_;
    for (size_t i = 0; i < base_.size(); ++i) {
      const int64_t step = found_.free[i].step = std::max<int64_t>(moves_[i].step, 1);
      if (moves_[i].step > 0)
        least[i] -=
            step * farthest(base_, i, -step,
                            std::max<int64_t>(base_[i] - (may_be_empty(i) ? 0 : 1), 0) / step);
      found_.free[i].least = least[i];
    }
    // Where a sum is limited, each addend gets farthest with the others at their least.
    const Shape start = takes(least) ? least : base_;
    for (size_t i = 0; i < base_.size(); ++i) {
      Dimension& dimension = found_.free[i];
      const int64_t most =
          moves_[i].step > 0 ? std::max<int64_t>(kLargestTried - start[i], 0) / dimension.step : 0;
      const int64_t steps = farthest(start, i, dimension.step, most);
      if (steps < most || moves_[i].step == 0)
        dimension.most = std::max(base_[i], start[i] + steps * dimension.step);
    }
  }

  Dimensions found_;
  const ShapeCheck& takes_;
  Shape base_;  // values that the model takes
  std::vector<Move> moves_;
};

}  // namespace

Dimensions find_dimensions(const std::vector<TensorSpec>& inputs, const ShapeCheck& takes,
                           const ShapeMap& example) {
  Dimensions dimensions = declared(inputs, example);
  if (dimensions.free.empty() || dimensions.inputs.size() < inputs.size()) return dimensions;
  return Search(std::move(dimensions), takes).run(example);
}

}  // namespace hone
