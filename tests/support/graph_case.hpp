#pragma once

#include <ostream>

namespace hone::test {

/// A row of a table of graphs to lower and run.
struct GraphCase {
  const char* name;
  /// The steps that the graph lowers to, in the table's own notation.
  const char* steps;
  const char* graph;
  int opset = 17;
};

// NOLINTNEXTLINE(readability-identifier-naming)
inline void PrintTo(const GraphCase& given, std::ostream* out) { *out << given.name; }

}  // namespace hone::test
