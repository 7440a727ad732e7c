// Which products stay out of 8 bits.

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "hone/base/log.hpp"
#include "hone/base/progress.hpp"
#include "hone/graph/ops.hpp"
#include "hone/workflows/trials.hpp"

namespace hone {
namespace {

// Without a stated budget, up to this share of the products may stay wide for a clear gain.
constexpr double kAllowance = 0.1;
// A product that alone causes this error in an output is never worth quantising.
constexpr double kRuinous = 0.05;
// Below this error in the outputs, nothing is worth widening.
constexpr double kNegligible = 0.02;

struct Candidate {
  const Node* node;
  double guess = 0;  // the square of the error
  std::optional<double> measured;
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
      for (const Value* input : site.node->inputs())
        weights_ +=
            input != nullptr && input->constant ? static_cast<double>(input->constant->size()) : 0;
      if (recipe.keep_fp16.contains(name) || recipe.keep_fp32.contains(name) ||
          !std::ranges::all_of(site.operands, scaled))
        continue;
      candidates_.push_back({site.node, noise.contains(name) ? noise.at(name) : 1e-4});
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
      if (is_product(*node) || std::ranges::any_of(node->outputs(), feeds))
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
    const double total = trials_.damage(without_halves(recipe_));
    if (total < kNegligible) return;
    rank(4e11, 2 * allowance_);
    double left = total * total;
    while (candidates_.size() > 1 && candidates_[0].measured) {
      const double harm = *candidates_[0].measured;
      const bool stands_out = harm * harm * static_cast<double>(candidates_.size()) > 1.5 * left &&
                              left > kNegligible * kNegligible;
      if (harm < kRuinous && (allowance_ == 0 || !stands_out)) return;
      allowance_ -= allowance_ > 0 ? 1 : 0;
      left -= std::isfinite(harm) ? harm * harm : 0;
      keep(*candidates_[0].node, reason(candidates_[0]));
    }
  }

  void meet_budget() {
    if (candidates_.size() < 2 || trials_.strain(without_halves(recipe_)) <= trials_.aim()) return;
    rank(trials_.budget().stated() ? 1e13 : 2e12, 16);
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
    return candidate.measured
               ? fmt::format("in a trial, quantising it alone gave an error of {:.2g}",
                             *candidate.measured)
               : "it was next in the ranking by noise, and the budget was not yet met";
  }

  void keep(const Node& node, std::string why) {
    recipe_.keep_fp16[node.name()] = std::move(why);
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.node == &node; });
  }

  // Tries the likeliest candidates one at a time, as many as `work` FLOPs pay for. Loading a
  // weight costs about as much as 3000 of those. The other guesses are scaled to match.
  void rank(double work, size_t least) {
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::guess);
    const double cost = 4 * trials_.total_flops() + 3000 * weights_;
    const size_t count =
        std::min(candidates_.size(),
                 std::max({least, size_t{4}, static_cast<size_t>(work / std::max(cost, 1.0))}));
    std::vector<double> ratios;
    Progress progress("Ranking products", count);
    for (Candidate& candidate : std::span(candidates_).first(count)) {
      if (!candidate.measured) {
        Recipe alone = without_halves(recipe_);
        for (const Candidate& other : candidates_) {
          if (&other != &candidate) alone.keep_fp16[other.node->name()];
        }
        candidate.measured = trials_.damage(alone);
        log_debug("'{}' alone: error {:.3g}, guessed {:.3g}", candidate.node->name(),
                  *candidate.measured, std::sqrt(candidate.guess));
      }
      ratios.push_back(*candidate.measured / std::sqrt(std::max(candidate.guess, 1e-20)));
      progress.advance();
    }
    std::ranges::sort(ratios);
    std::ranges::stable_sort(candidates_, std::greater(), [&](const Candidate& candidate) {
      return candidate.measured.value_or(std::sqrt(candidate.guess) * ratios[ratios.size() / 3]);
    });
  }

  Trials& trials_;
  Recipe& recipe_;
  std::vector<Candidate> candidates_;
  double weights_ = 0;
  size_t allowance_ = 0;
};

}  // namespace

void keep_pointless_products(Trials& trials, Recipe& recipe) {
  Search(trials, {}, recipe).keep_pointless();
}

void widen_to_fp16(Trials& trials, const std::map<std::string, double>& noise, bool explore,
                   Recipe& recipe) {
  Search search(trials, noise, recipe);
  if (explore) {
    search.keep_pointless();
    search.keep_harmful();
  }
  search.meet_budget();
  if (recipe.half_rest &&
      trials.damage(recipe) >
          1.5 * trials.damage(Search::without_halves(recipe)) + kNegligible / 4) {
    widen_to_fp32(trials, recipe);
  }
}

}  // namespace hone
