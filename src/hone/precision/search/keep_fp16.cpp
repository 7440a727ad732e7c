// Which contractions stay out of 8 bits.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>
#include <unordered_set>

#include "hone/base/log.hpp"
#include "hone/graph/ops.hpp"
#include "hone/precision/search/ranking.hpp"

namespace hone {
namespace {

// Without a stated budget, up to this share of the contractions may stay wide for a clear gain.
constexpr double kAllowance = 0.1;
// A contraction that alone causes this error in an output is never worth quantising.
constexpr double kRuinous = 0.05;
// Below this error in the outputs, nothing is worth widening.
constexpr double kNegligible = 0.015;

struct Candidate {
  const Node* node;
  size_t position;
  double guess;  // of its noise, from calibration
  Part part;     // the nodes whose inputs are quantised for it
  Harm harm;
};

class Search {
 public:
  Search(Trials& trials, const std::map<std::string, double>& noise, Recipe& recipe)
      : trials_(trials), recipe_(recipe) {
    for (const Site& site : find_sites(trials.model())) {
      const std::string& name = site.node->name();
      const auto scaled = [&](const Use& use) {
        const auto found = recipe.scales.find(use.node->input(use.index)->name());
        return found != recipe.scales.end() && found->second > 0;
      };
      if (recipe.keep_fp16.contains(name) || recipe.keep_fp32.contains(name) ||
          !std::ranges::all_of(site.operands, scaled))
        continue;
      Part part{name};
      for (const Use& use : site.operands) part.push_back(use.node->name());
      for (const Use& use : site.companions) part.push_back(use.node->name());
      candidates_.push_back({site.node, candidates_.size(),
                             noise.contains(name) ? noise.at(name) + 1e-9 : 1e-4, part});
    }
    allowance_ = static_cast<size_t>(kAllowance * static_cast<double>(candidates_.size()));
  }

  void keep_pointless() {
    std::unordered_set<const Value*> feeds_product;
    const std::vector<Node*> nodes = trials_.model().graph->nodes();
    for (const Node* node : std::views::reverse(nodes)) {
      const auto feeds = [&](const Value* value) {
        return value != nullptr && feeds_product.contains(value);
      };
      if (is_contraction(*node) || std::ranges::any_of(node->outputs(), feeds))
        feeds_product.insert(node->inputs().begin(), node->inputs().end());
    }
    for (const Candidate& candidate : std::vector(candidates_)) {
      const Node& node = *candidate.node;
      const Tensor* weights = node.constant(1);
      const bool stem = node.is("Conv") && weights != nullptr &&
                        weights->shape()[1] * node.get<int64_t>("group", 1) <= 4;
      const double share = trials_.flops().contains(node.name())
                               ? trials_.flops().at(node.name()) / trials_.total_flops()
                               : 1;
      if (stem && allowance_ > 0) {
        --allowance_;
        keep(node, "with at most four input channels, 8-bit kernels are slower than 16-bit ones");
      } else if (share > 0 && share < 1e-3 && !feeds_product.contains(node.output()) &&
                 (!node.is("Conv") || allowance_ > 0)) {
        allowance_ -= node.is("Conv") ? 1 : 0;
        keep(node, "it writes an output and does under 0.1% of the work");
      }
    }
  }

  void keep_harmful() {
    if (candidates_.size() < 2) return;
    const double total = std::min(trials_.worst_rms_error(without_halves(recipe_)), kWorstError);
    if (total < kNegligible) return;
    rank(2e11, 4 * std::max<size_t>(allowance_, 2));
    double left = total * total;
    while (candidates_.size() > 1 && candidates_[0].harm.measured) {
      const double harm = candidates_[0].harm.error;
      const bool stands_out = harm * harm * static_cast<double>(candidates_.size()) > 1.5 * left &&
                              left > kNegligible * kNegligible;
      if (harm < kRuinous && (allowance_ == 0 || !stands_out)) return;
      allowance_ -= allowance_ > 0 ? 1 : 0;
      left -= harm * harm;
      keep(*candidates_[0].node, reason(candidates_[0]));
    }
  }

  void meet_budget() {
    if (candidates_.size() < 2 || trials_.budget_used(without_halves(recipe_)) <= trials_.aim())
      return;
    rank(trials_.is_close() ? 2e13 : 2e12, 24);
    const auto widened = [&](size_t count) {
      Recipe result = recipe_;
      for (size_t i = 0; i < count; ++i)
        result.keep_fp16[candidates_[i].node->name()] = reason(candidates_[i]);
      return result;
    };
    recipe_ = widened(trials_.fewest(candidates_.size() - 1,
                                     [&](size_t count) { return without_halves(widened(count)); }));
  }

  // Emulating FP16 is slow, and its error is lost beside that of 8 bits.
  static Recipe without_halves(Recipe recipe) {
    recipe.half_rest = false;
    return recipe;
  }

 private:
  static std::string reason(const Candidate& candidate) {
    const Harm& harm = candidate.harm;
    return harm.measured
               ? fmt::format("in a trial, quantising it alone gave an error of {:.2g}", harm.error)
               : fmt::format("trials put its share of the error at about {:.2g}", harm.error);
  }

  void keep(const Node& node, std::string why) {
    recipe_.keep_fp16[node.name()] = std::move(why);
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.node == &node; });
  }

  // The error when only these candidates are quantised.
  double measure(std::span<const Candidate> group) {
    Recipe alone = without_halves(recipe_);
    for (const Candidate& other : candidates_) alone.keep_fp16[other.node->name()];
    for (const Candidate& member : group) alone.keep_fp16.erase(member.node->name());
    const double error = trials_.worst_rms_error(alone);
    log_debug("{} layers from '{}' alone: error {:.3g}", group.size(), group[0].node->name(),
              error);
    return error;
  }

  std::optional<std::vector<Harm>> harms_in_one_engine(size_t cpu_trials) {
    const Recipe narrow = without_halves(recipe_);
    // With no scales nothing is quantised, and yet the same channels are equalised.
    Recipe wide = narrow;
    wide.scales.clear();
    std::vector<Part> parts;
    for (const Candidate& candidate : candidates_) parts.push_back(candidate.part);
    auto harms = harms_on_gpu(trials_, cpu_trials, wide, narrow, parts);
    has_ranked_each_ = harms.has_value();
    return harms;
  }

  // The most harmful first, by as many trials as `work` FLOPs pay for.
  void rank(double work, size_t least) {
    if (has_ranked_each_) return;
    std::ranges::sort(candidates_, {}, &Candidate::position);
    std::vector<double> guesses;
    for (const Candidate& candidate : candidates_) guesses.push_back(candidate.guess);
    const size_t most = trials_.affordable_trials(work, least);
    auto harms = harms_in_one_engine(std::min(most, 2 * candidates_.size()));
    if (!harms) {
      harms = find_harms(trials_, guesses, most, [&](size_t first, size_t count) {
        return measure(std::span(candidates_).subspan(first, count));
      });
    }
    for (size_t i = 0; i < harms->size(); ++i) candidates_[i].harm = (*harms)[i];
    std::ranges::stable_sort(candidates_, std::greater(),
                             [](const Candidate& candidate) { return candidate.harm.error; });
  }

  Trials& trials_;
  Recipe& recipe_;
  std::vector<Candidate> candidates_;
  size_t allowance_ = 0;
  bool has_ranked_each_ = false;
};

// Any rounding changes some quantized values, and so moves the error a little either way. A small
// rise counts only if FP16 has a share in the error by itself.
bool halves_do_harm(Trials& trials, const Recipe& recipe) {
  const double without = trials.worst_rms_error(Search::without_halves(recipe));
  const double with = trials.worst_rms_error(recipe);
  if (with <= 1.15 * without || with > 2 * without) return with > 2 * without;
  Recipe alone = recipe;
  for (const Site& site : find_sites(trials.model())) alone.keep_fp16[site.node->name()];
  return trials.worst_rms_error(alone) > 0.3 * without;
}

}  // namespace

void keep_unprofitable_in_fp16(Trials& trials, Recipe& recipe) {
  Search(trials, {}, recipe).keep_pointless();
}

void keep_in_fp16(Trials& trials, const std::map<std::string, double>& noise, bool explore,
                  Recipe& recipe) {
  Search search(trials, noise, recipe);
  if (explore) {
    search.keep_pointless();
    search.keep_harmful();
  }
  search.meet_budget();
  if (recipe.half_rest && halves_do_harm(trials, recipe)) keep_in_fp32(trials, recipe);
}

}  // namespace hone
