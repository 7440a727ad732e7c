#include "hone/data/preprocess/source.hpp"

#include <algorithm>

#include "hone/base/log.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

constexpr const char* kConfigName = "preprocessor_config.json";

std::optional<Preprocess> from_metadata(const std::map<std::string, std::string>& metadata) {
  const auto entry = [&](const char* key) {
    return metadata.contains(key) ? lowercase(metadata.at(key)) : "";
  };
  Preprocess found{.source = "the model's metadata"};
  if (entry("author") == "ultralytics") {
    found.preset = entry("task") == "classify" ? "unit" : "yolo";
    if (entry("task") == "classify") found.resize = "crop";
    // Its RT-DETR is trained on stretched pictures.
    if (contains_any(entry("description"), {"rtdetr", "rt-detr"})) found.preset = "unit";
    return found;
  }
  // The keys that ONNX defines for images.
  const std::string range = entry("Image.NominalPixelRange");
  if (!is_one_of(range, {"nominalrange_0_255", "normalized_0_1", "normalized_1_1"}))
    return std::nullopt;
  found.preset = range == "nominalrange_0_255" ? "raw" : "unit";
  if (range == "normalized_1_1") found.mean = found.deviation = {0.5F};
  found.bgr = entry("Image.BitmapPixelFormat") == "bgr8";
  return found;
}

std::vector<float> numbers_in(const Json& value) {
  return value.is_array() ? value.get<std::vector<float>>() : std::vector{value.get<float>()};
}

// A size is a number, or an object with a shortest edge or a height.
double side_of(const Json& size) {
  if (size.is_number()) return size.get<double>();
  return size.at(size.contains("shortest_edge") ? "shortest_edge" : "height").get<double>();
}

// The fields of the image processors of Hugging Face's transformers.
Preprocess from_config(const Json& config) {
  const auto has = [&](const char* key) { return !config.value(key, Json()).is_null(); };
  Preprocess found{.preset = "unit", .mean = {0}, .deviation = {1}, .source = kConfigName};
  if (config.value("do_normalize", has("image_mean"))) {
    found.mean = numbers_in(config.at("image_mean"));
    found.deviation = numbers_in(config.at("image_std"));
  }
  const double white =
      255 * (config.value("do_rescale", true) ? config.value("rescale_factor", 1.0 / 255) : 1);
  // EfficientNet's subtracts 1 after rescaling.
  const double offset = config.value("rescale_offset", false) ? 1 : 0;
  for (float& mean : found.mean) mean = static_cast<float>((mean + offset) / white);
  for (float& deviation : found.deviation) deviation = static_cast<float>(deviation / white);
  found.bgr = config.value("do_flip_channel_order", false);

  // ConvNeXt's, which ResNet shares, stretches from 384 pixels on.
  constexpr double kLargestCropped = 383;
  if (has("crop_pct") && side_of(config.at("size")) <= kLargestCropped) {
    found.crop_share = config["crop_pct"].get<double>();
  } else if (config.value("do_center_crop", false) && has("crop_size") && has("size")) {
    found.crop_share = std::min(side_of(config["crop_size"]) / side_of(config["size"]), 1.0);
  }
  if (found.crop_share) found.resize = "crop";
  return found;
}

// Nothing if there is no such file for images; no preset if there is one that cannot be followed.
std::optional<Preprocess> from_config_beside(const Path& model) {
  const auto path = file_beside(model, kConfigName);
  if (!path) return std::nullopt;
  try {
    const Json config = Json::parse(map_file(*path).view());
    const auto has = [&](const char* key) { return config.contains(key); };
    if (std::ranges::none_of(std::array{"image_mean", "do_rescale", "do_resize"}, has))
      return std::nullopt;
    return from_config(config);
  } catch (const Json::exception& error) {
    log_warning("'{}' is of no use: {}", path->string(), error.what());
    return Preprocess();
  }
}

// Those from TensorFlow have their colours last, or 1001 classes, and no one preprocessing.
bool is_imagenet_classifier(const std::vector<TensorSpec>& inputs,
                            const std::vector<TensorSpec>& outputs) {
  if (inputs.size() != 1 || outputs.size() != 1 || !is_float(inputs[0].type)) return false;
  const Dims image = inputs[0].dims.value_or(Dims());
  Dims classes = outputs[0].dims.value_or(Dims());
  while (classes.size() > 2 && classes.back().size == 1) classes.pop_back();
  return image.size() == 4 && image[1].size == 3 && classes.size() == 2 && classes[1].size == 1000;
}

bool normalizes_itself(const Model& model) {
  return std::ranges::any_of(model.graph->inputs(), [](const Value* input) {
    return std::ranges::any_of(input->uses(), [](const Use& use) {
      return use.node->is_any({"Sub", "Add", "Mul", "Div"});
    });
  });
}

}  // namespace

std::optional<Path> file_beside(const Path& model, const char* name) {
  if (model.empty()) return std::nullopt;
  Path folder = absolute(model).parent_path();
  // Repositories of models keep their ONNX files one folder down.
  if (folder.filename() == "onnx" && !exists(folder / name)) folder = folder.parent_path();
  return is_regular_file(folder / name) ? std::optional(folder / name) : std::nullopt;
}

Preprocess preprocess_of(const std::map<std::string, std::string>& metadata,
                         const std::vector<TensorSpec>& inputs,
                         const std::vector<TensorSpec>& outputs, const Path& path) {
  if (const auto found = from_metadata(metadata)) return *found;
  if (const auto found = from_config_beside(path)) return *found;
  if (!is_imagenet_classifier(inputs, outputs)) return {};
  return {.preset = "imagenet", .source = "the model's form, that of an ImageNet classifier"};
}

Preprocess preprocess_of(const Model& model, const Path& path) {
  return preprocess_of(model.metadata, model.inputs(),
                       normalizes_itself(model) ? std::vector<TensorSpec>() : model.outputs(),
                       path);
}

Preprocess completed(Preprocess given, const Preprocess& found, const Path& model) {
  if (given.model.empty()) given.model = model;
  const bool has_values = !given.mean.empty() && !given.deviation.empty();
  if (!given.preset.empty() || found.preset.empty()) {
    if (!given.preset.empty() || has_values || !given.resize.empty()) given.source = "the options";
    return given;
  }
  given.preset = found.preset;
  given.source = has_values ? "the options" : found.source;
  given.crop_share = found.crop_share;
  given.bgr |= found.bgr;
  if (given.resize.empty()) given.resize = found.resize;
  if (given.layout.empty()) given.layout = found.layout;
  if (given.mean.empty()) given.mean = found.mean;
  if (given.deviation.empty()) given.deviation = found.deviation;
  return given;
}

Json to_json(const Preprocess& options) {
  return {{"preset", options.preset},
          {"resize", options.resize},
          {"crop_share", or_null(options.crop_share)},
          {"mean", options.mean},
          {"std", options.deviation},
          {"bgr", options.bgr},
          {"layout", options.layout},
          {"source", options.source}};
}

Preprocess preprocess_from_json(const Json& json) {
  Preprocess options{.preset = json.at("preset"),
                     .resize = json.at("resize"),
                     .layout = json.at("layout"),
                     .mean = json.at("mean"),
                     .deviation = json.at("std"),
                     .bgr = json.at("bgr"),
                     .source = json.at("source")};
  if (!json.at("crop_share").is_null()) options.crop_share = json["crop_share"].get<double>();
  return options;
}

}  // namespace hone
