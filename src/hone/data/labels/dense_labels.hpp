#pragma once

// Labels that have many parts for each sample: texts, masks and arrays.

#include <optional>
#include <string>
#include <vector>

#include "hone/data/labels/name_index.hpp"
#include "hone/data/samples.hpp"

namespace hone {

/// Lines of a sample's name and its text, or for an array's rows just the texts in order.
class Transcripts {
 public:
  explicit Transcripts(const LabelSource& source);

  /// Throws if the row has none.
  const std::string& of(const Row& row) const;
  /// Throws unless they pair with all the rows of a data set.
  void check(const std::vector<Row>& rows) const;

 private:
  Path path_;
  NameIndex names_;
  std::vector<std::optional<std::string>> by_name_;
  std::vector<std::string> in_order_;
};

/// A folder with an .npy, or for a mask a PNG, under each sample's name; or one .npy with a row for
/// each sample.
class LabelArrays {
 public:
  explicit LabelArrays(const LabelSource& source);

  /// Throws if the row has none. A PNG gives [height, width].
  Tensor of(const Row& row) const;
  void check(const std::vector<Row>& rows) const;

 private:
  const Path& file_of(const Row& row) const;

  Path path_;
  NameIndex names_;
  std::vector<Path> files_;
  std::optional<Tensor> stacked_;
};

}  // namespace hone
