#pragma once

#include <map>
#include <string>
#include <vector>

#include "hone/data/samples.hpp"

namespace hone {

/// One number per sample: a class counted from 0, or a score.
class Labels {
 public:
  /// Reads a table of names and labels, a list of labels in the samples' order (text or .npy), or
  /// a folder with one subfolder per class.
  explicit Labels(const Path& path);

  /// Throws if the row has no label.
  double of(const Row& row) const;
  /// Throws if the labels go by position and there are not `rows` of them.
  void check_count(size_t rows) const;

 private:
  void read_table(std::string_view text);
  void read_class_folders();

  Path path_;
  std::map<std::string, double> by_name_;
  std::map<std::string, double> by_folder_;
  std::vector<double> by_position_;
};

/// A box in an image, in pixels.
struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  int64_t label = 0;
  float score = 1;
  bool crowd = false;  ///< A region in which detections count neither way.
};

/// True boxes, from a COCO JSON file or a folder of YOLO text files.
class BoxLabels {
 public:
  explicit BoxLabels(Path path);

  /// The boxes in the model's input. A model with as many `classes` as COCO lists categories
  /// counts them from 0; any other uses their ids.
  std::vector<Box> of(const Row& row, int64_t classes) const;

 private:
  void read_coco();
  std::vector<Box> read_yolo(const Row& row) const;

  Path path_;
  std::map<std::string, std::vector<Box>> coco_;
  std::vector<int64_t> categories_;
};

}  // namespace hone
