#pragma once

// Skipping padded tokens. A token is padding if no output depends on it: attention's masks hide it
// from every query, and pooling does not read it. Each run finds those tokens from the masks' own
// values, and the row-wise layers work on the others, packed into one sequence.

#include <unordered_map>
#include <unordered_set>

#include "hone/graph/model.hpp"

namespace hone::compiler {

/// Of every value, at one shape of the inputs.
using ValueShapes = std::unordered_map<const Value*, Shape>;

/// What is done to attention's scores: a bias is added, or a condition chooses a `fill` for them.
struct ScoreMask {
  Value* tensor = nullptr;
  Value* fill = nullptr;  ///< Null for a bias, and for a condition that fills with minus infinity.
  bool keeps = true;      ///< The value of the condition at which a score stays.

  bool operator==(const ScoreMask&) const = default;
};

/// Where a tensor decides which tokens are read. It broadcasts to an array of `rank` axes, with
/// the batch first and the tokens along `axis`.
struct TokenGate {
  Value* tensor = nullptr;
  int64_t rank = 0, axis = 0;
  bool keeps = true;  ///< Whether a token is read where it is not zero, or else where it is.
};

/// All the ways in which a model's outputs depend on its tokens.
struct TokenUses {
  /// The input of the first matmul on tokens, as [batch, token, feature].
  Value* first = nullptr;
  std::vector<std::vector<ScoreMask>> attentions;
  std::vector<TokenGate> gates;
  /// Positions that are always read, such as the class token's. They may be negative.
  Shape positions;
  /// The nodes that depend on the results of matmuls on tokens, those included.
  std::unordered_set<const Node*> downstream;
  /// Those of them whose results do not matter at padded tokens.
  std::unordered_set<const Node*> tolerant;
};

/// Nothing if an output may depend on a token in a way that it does not know.
std::optional<TokenUses> find_token_uses(const Model& model, const ValueShapes& shapes);

/// The operators that pack_tokens() adds. RealRows gives the positions of the true elements of a
/// [batch, token] mask. It refuses shapes with fewer rows than its attribute "least", and masks
/// that leave too little to skip. PackRows takes those rows of a tensor, as [1, row, feature].
/// UnpackRows is given that and the mask, and fills a padded token's place with a real one's
/// values.
inline constexpr const char* kRealRows = "HoneRealRows";
inline constexpr const char* kPackRows = "HonePackRows";
inline constexpr const char* kUnpackRows = "HoneUnpackRows";

/// Returns the RealRows node. Runs with less work than `least_flops` are not worth it.
const Node& pack_tokens(Model& model, const TokenUses& uses, const ValueShapes& shapes,
                        int64_t least_flops);

/// Whether each element of the result needs only those at its own place.
bool is_pointwise(const Node& node);
/// The axes along which a norm, a reduction or a softmax mixes its first input, or along which it
/// is cut or joined. Nothing for other nodes, and for one that drops axes.
std::optional<Shape> mixed_axes(const Node& node, int64_t rank);

}  // namespace hone::compiler
