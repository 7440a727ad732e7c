#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hone/data/labels/name_index.hpp"
#include "hone/data/samples.hpp"

namespace hone {

/// Whether the row is one of several in a file or in memory, and so has no name of its own.
bool is_array_row(const Row& row);
/// Throws unless a list of so many labels pairs with the rows by their order, and in only one way.
void check_order(const Path& labels, size_t count, const std::vector<Row>& rows);

/// One number per sample: a class counted from 0, or a score.
class Labels {
 public:
  /// Reads a table of names and labels, a list of labels in the samples' order (text or .npy), or
  /// a folder with one subfolder per class.
  explicit Labels(const LabelSource& source);

  /// Throws if the row has no label.
  double of(const Row& row) const;
  /// The place of the row's class folder among all, sorted as text. For folders that are named by
  /// numbers, that is the class which torchvision would have given it, and of() gives the number.
  std::optional<double> folder_place(const Row& row) const;

  /// Throws unless the labels pair with all the rows of a data set, and in only one way.
  void check(const std::vector<Row>& rows) const;
  /// Throws if the labels are places among class folders, and a model has another number of them.
  void check_classes(size_t classes) const;

 private:
  void read_table();
  void read_class_folders();
  bool goes_by_position(const Row& row) const;

  Path path_;
  NameIndex names_;
  std::vector<double> by_name_;
  std::vector<double> in_order_;
  std::vector<std::string> folders_;
  bool numbered_ = false;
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

/// Whether the labels are for BoxLabels: COCO JSON, or a folder with many text files.
bool holds_boxes(const LabelSource& labels);

/// True boxes, from a COCO JSON file or a folder of YOLO text files.
class BoxLabels {
 public:
  explicit BoxLabels(const LabelSource& source);

  /// The boxes in the model's input. A model with as many `classes` as COCO lists categories
  /// counts them from 0; one with room for every id uses those. `classes` is 0 if it is unknown.
  std::vector<Box> of(const Row& row, int64_t classes) const;

  /// Throws unless the labels pair with the rows of a data set.
  void check(const std::vector<Row>& rows) const;

 private:
  void read_coco();
  void list_yolo_files();
  std::optional<size_t> find(const Row& row) const;
  std::vector<Box> read_yolo(const Path& file, const Row& row) const;
  int64_t class_of(int64_t category, int64_t classes) const;

  Path path_;
  NameIndex images_;
  // By image, one of these two.
  std::vector<std::vector<Box>> coco_;
  std::vector<Path> yolo_;
  std::vector<int64_t> categories_;
  /// Those without a first one that has no boxes, which Roboflow adds as the parent of the others.
  std::vector<int64_t> leaves_;
};

}  // namespace hone
