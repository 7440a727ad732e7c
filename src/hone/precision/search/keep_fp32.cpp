// When rules and ranges leave a 16-bit model short of its budget.

#include <algorithm>
#include <cmath>
#include <utility>

#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/graph/ops.hpp"
#include "hone/precision/search/ranking.hpp"

namespace hone {
namespace {

// A contraction and the nodes between it and the next. Rounding does its harm in such a stretch:
// one node rounds and a later one magnifies it.
struct Stretch {
  std::string contraction;
  std::vector<std::string> followers;
  Harm harm;
};

std::vector<Stretch> find_stretches(const Model& model) {
  std::vector<Stretch> stretches(1);  // the first holds what comes before any contraction
  std::unordered_map<const Value*, size_t> owners;
  for (const Node* node : model.graph->all_nodes()) {
    size_t owner = 0;
    for (const Value* input : node->inputs()) owner = std::max(owner, owners[input]);
    if (is_contraction(*node)) {
      owner = stretches.size();
      stretches.push_back({node->name()});
    } else {
      stretches[owner].followers.push_back(node->name());
    }
    for (const Value* output : node->outputs()) {
      if (output != nullptr && is_float(output->type)) owners[output] = owner;
    }
  }
  if (stretches[0].followers.empty()) stretches.erase(stretches.begin());
  return stretches;
}

void keep(const Stretch& stretch, Recipe& recipe) {
  const auto& [error, measured] = stretch.harm;
  const std::string effect =
      error < kWorstError ? fmt::format("an error of {:.2g}", error) : "NaN or infinity";
  const std::string reason =
      measured ? fmt::format("in a trial, narrowing this stretch of nodes alone gave {}", effect)
               : fmt::format("trials with its neighbours put this stretch of nodes at {}", effect);
  if (!stretch.contraction.empty()) recipe.keep_fp32.emplace(stretch.contraction, reason);
  for (const std::string& name : stretch.followers) recipe.keep_fp32.emplace(name, reason);
}

Recipe narrowed_alone(size_t first, size_t count, const std::vector<Stretch>& all, Recipe recipe) {
  for (size_t i = 0; i < all.size(); ++i) {
    if (i < first || i >= first + count) keep(all[i], recipe);
  }
  return recipe;
}

// Where any one stretch is enough to miss the budget, the model magnifies all rounding, as a sort
// or a threshold does, and only FP32 throughout would pass.
bool any_rounding_fails(Trials& trials, const Recipe& recipe, const std::vector<Stretch>& all) {
  constexpr size_t kProbes = 6;
  for (size_t i = 0; i < kProbes; ++i) {
    // The last stretches may come after the node that magnifies.
    const size_t probe = i * all.size() / (kProbes + 1);
    if (all.size() < 4 * kProbes || trials.is_late() ||
        trials.budget_used(narrowed_alone(probe, 1, all, recipe)) <= 1)
      return false;
  }
  return true;
}

// A trial for each stretch, where that is affordable.
std::vector<Harm> harms_of(Trials& trials, const Recipe& recipe, const std::vector<Stretch>& all) {
  constexpr size_t kMostSingleTrials = 512;
  const auto trial = [&](size_t first, size_t count) {
    return trials.worst_rms_error(narrowed_alone(first, count, all, recipe));
  };
  const size_t most = std::min(trials.affordable_trials(2e13, 32), kMostSingleTrials);
  std::vector<Part> parts;
  for (const Stretch& stretch : all) {
    Part& part = parts.emplace_back(stretch.followers);
    if (!stretch.contraction.empty()) part.push_back(stretch.contraction);
  }
  // Beside Q/DQ nodes, the two conversions would differ in more than their types.
  if (!is_8bit(recipe.precision)) {
    if (auto harms = harms_on_gpu(trials, std::min(all.size(), most),
                                  narrowed_alone(0, 0, all, recipe), recipe, parts))
      return *harms;
  }
  if (all.size() > most) return find_harms(trials, std::vector(all.size(), 1.0), most, trial);
  return harms_of_each(trials, "Ranking", all.size(), [&](size_t i) { return trial(i, 1); });
}

// The most harmful first.
std::vector<Stretch> ranked(Trials& trials, const Recipe& recipe, std::vector<Stretch> stretches) {
  log_info("Ranking {} stretches of nodes by their error in 16 bits", stretches.size());
  const std::vector<Harm> harms = harms_of(trials, recipe, stretches);
  for (size_t i = 0; i < harms.size(); ++i) stretches[i].harm = harms[i];
  std::ranges::stable_sort(stretches, std::greater(),
                           [](const Stretch& s) { return s.harm.error; });
  // With no narrow contraction left, the result would be the FP32 model under another name.
  const auto has_product = [&](const Stretch& s) {
    return !s.contraction.empty() && !recipe.keep_fp32.contains(s.contraction) && s.harm.error > 0;
  };
  if (const auto last = std::find_if(stretches.rbegin(), stretches.rend(), has_product);
      last != stretches.rend())
    last->contraction.clear();
  return stretches;
}

Recipe meet_aim(Trials& trials, const Recipe& recipe, std::vector<Stretch> stretches, double aim) {
  const auto widened = [&](size_t count) {
    Recipe result = recipe;
    for (size_t i = 0; i < count; ++i) keep(stretches[i], result);
    return result;
  };
  const size_t count = trials.fewest(stretches.size(), widened, aim);
  // The contraction is what costs time, and often it is only the nodes after it that need FP32.
  for (size_t i = 0; i < count && count <= 8 && !trials.is_late(); ++i) {
    const std::string contraction = std::exchange(stretches[i].contraction, "");
    if (trials.budget_used(widened(count)) > aim) stretches[i].contraction = contraction;
  }
  return widened(count);
}

double wide_flops(const Trials& trials, const Recipe& recipe) {
  double total = 0;
  for (const auto& [name, count] : trials.flops())
    total += recipe.keep_fp32.contains(name) ? count : 0;
  return total;
}

}  // namespace

std::optional<Recipe> keep_more_in_fp32(Trials& trials, const Recipe& recipe) {
  const double used = trials.budget_used(recipe);
  if (used == 0 || used > 1) return std::nullopt;
  Recipe wider =
      meet_aim(trials, recipe, ranked(trials, recipe, find_stretches(trials.model())), used / 3);
  return wider.keep_fp32.size() > recipe.keep_fp32.size() ? std::optional(wider) : std::nullopt;
}

std::vector<Recipe> keep_in_fp32(Trials& trials, Recipe& recipe, bool checked) {
  if (trials.is_late()) return {};
  if (const double used = trials.budget_used(recipe); used <= trials.aim()) return {};
  std::vector<Stretch> stretches = find_stretches(trials.model());
  if (stretches.empty()) return {};
  if (any_rounding_fails(trials, recipe, stretches)) {
    log_warning(
        "keeping nodes in FP32 cannot help, as narrowing any one layer misses the budget; judge "
        "the model by its {} on real {}, or state a budget that its use allows",
        "task"_option, "data"_option);
    return {};
  }
  const Recipe narrow = recipe;
  stretches = ranked(trials, narrow, std::move(stretches));
  recipe = meet_aim(trials, narrow, stretches, trials.aim());
  if (!checked) return {};

  // Where the error comes from all over the model, margin takes many contractions. In FP32 they get
  // no tensor cores, so even this share of the work shows in the time.
  const double costly = 0.02 * trials.total_flops();
  const auto saves = [&](const Recipe& other) {
    return wide_flops(trials, recipe) - wide_flops(trials, other) > costly;
  };
  std::vector<Recipe> reserves;
  for (const double aim : {Trials::kCloseAim, 1.0}) {
    if (!saves(narrow) || trials.is_late()) break;
    Recipe leaner = meet_aim(trials, narrow, stretches, aim);
    if (saves(leaner)) reserves.insert(reserves.begin(), std::exchange(recipe, std::move(leaner)));
  }
  return reserves;
}

}  // namespace hone
