#include "hone/data/sounds.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"
#include "hone/data/formats/sound.hpp"
#include "hone/data/preprocess/log_mel.hpp"
#include "hone/data/preprocess/source.hpp"
#include "hone/data/sequences.hpp"

namespace hone {
namespace {

// What the feature extractors of Hugging Face's transformers do.
struct Extractor {
  int rate = 0;
  bool standardizes = false;
  std::optional<MelOptions> mel;
  int64_t chunk = 0;  // the samples that one spectrogram covers
};

Extractor read_extractor(const Path& path) {
  const auto refusal = [&](std::string_view why) {
    return bad_input(fmt::format("Hone cannot follow '{}': {}", path.string(), why),
                     "compute the inputs in your program, and give them as arrays");
  };
  try {
    const Json config = Json::parse(read_file(path, "configuration").view());
    const std::string kind = config.value("feature_extractor_type", "");
    Extractor found{.rate = config.at("sampling_rate"),
                    .standardizes = config.value("do_normalize", false)};
    if (found.rate < 1000 || found.rate > kHighestSampleRate)
      throw refusal("its rate is not one of sound");
    if (kind == "WhisperFeatureExtractor") {
      const MelOptions mel{found.rate, config.at("feature_size"), config.at("n_fft"),
                           config.at("hop_length")};
      found.mel = mel;
      found.chunk = int64_t{found.rate} * config.at("chunk_length").get<int>();
      if (std::min(mel.bands, mel.hop) < 1 || mel.hop > mel.window || mel.window >= found.chunk)
        throw refusal("its sizes do not fit together");
    } else if (config.value("feature_size", 1) != 1 || config.contains("num_mel_bins")) {
      throw refusal(fmt::format("it calls for the features of '{}'", kind));
    }
    return found;
  } catch (const Json::exception& error) {
    throw refusal(error.what());
  }
}

Extractor extractor_for(const Preprocess& options) {
  const auto path = file_beside(options.model, "preprocessor_config.json");
  Extractor found = path ? read_extractor(*path) : Extractor();
  if (options.sample_rate > 0 && !found.mel) found.rate = options.sample_rate;
  if (found.rate == 0) {
    throw bad_input("nothing tells the sample rate that the model expects",
                    fmt::format("give {}, or put its preprocessor_config.json beside it",
                                "sample_rate"_option));
  }
  if (options.sample_rate > 0 && options.sample_rate != found.rate) {
    throw bad_input(fmt::format("the model's features are defined at {} Hz", found.rate),
                    fmt::format("leave out {}", "sample_rate"_option));
  }
  return found;
}

void standardize(std::vector<float>& wave) {
  const auto count = static_cast<double>(wave.size());
  const double mean = std::accumulate(wave.begin(), wave.end(), 0.0) / count;
  double squares = 0;
  for (const float value : wave) squares += (value - mean) * (value - mean);
  const double deviation = std::sqrt(squares / count + 1e-7);
  for (float& value : wave) value = static_cast<float>((value - mean) / deviation);
}

enum class Role { Signal, Mask, Length, Rate };

Role role_of(const TensorSpec& input, bool has_signal) {
  const std::string name = lowercase(input.name);
  if (contains_any(name, {"mask"})) return Role::Mask;
  if (name == "sr" || contains_any(name, {"rate"})) return Role::Rate;
  if (is_integer(input.type) && contains_any(name, {"len"})) return Role::Length;
  if (is_float(input.type) && !has_signal) return Role::Signal;
  throw bad_input(fmt::format("a sound gives no values for the input '{}'", input.name),
                  "give arrays, such as those that hone.record saves from your program");
}

class SoundDataset final : public Dataset {
 public:
  SoundDataset(std::vector<Path> files, Path root, const std::vector<TensorSpec>& inputs,
               const Preprocess& options)
      : files_(std::move(files)),
        root_(std::move(root)),
        extractor_(extractor_for(options)),
        may_cut_(options.may_cut) {
    for (const TensorSpec& input : inputs) {
      const Role role = role_of(input, signal_.has_value());
      if (role == Role::Signal) signal_ = input;
      inputs_.emplace_back(input, role);
    }
    if (!signal_)
      throw bad_input("the model has no input of floats for a sound", "give other data");
    lengths_ = extractor_.mel ? Lengths{extractor_.chunk, extractor_.chunk}
                              : lengths_for(*signal_, options);
  }

  size_t size() const override { return files_.size(); }

  Batch read(size_t index) const override {
    std::vector<float> wave = read_sound(files_[index], extractor_.rate);
    if (!may_cut_ && std::ssize(wave) > lengths_.most) {
      const auto seconds = [&](int64_t count) {
        return static_cast<double>(count) / extractor_.rate;
      };
      throw bad_input(
          fmt::format("'{}' lasts {:.1f} s, and the model takes {:.1f} s", files_[index].string(),
                      seconds(std::ssize(wave)), seconds(lengths_.most)),
          "cut it into pieces");
    }
    int64_t length = std::min<int64_t>(std::ssize(wave), lengths_.most);
    wave.resize(length);
    if (extractor_.standardizes) standardize(wave);
    wave.resize(std::max(length, lengths_.least));
    const auto& mel = extractor_.mel;
    const Tensor signal =
        mel ? log_mel_spectrogram(wave, *mel) : Tensor::floats({std::ssize(wave)}, wave);
    if (mel) length = (length + mel->hop - 1) / mel->hop;
    std::vector<int64_t> mask(length, 1);
    mask.resize(signal.shape().back());

    Batch batch{.rows = {{files_[index].lexically_relative(root_).generic_string(), index}},
                .filled = 1};
    for (const auto& [input, role] : inputs_) {
      const Tensor number = Tensor::integers({}, {role == Role::Rate ? extractor_.rate : length});
      const Tensor values = role == Role::Signal ? signal
                            : role == Role::Mask ? Tensor::integers({std::ssize(mask)}, mask)
                                                 : number;
      batch.inputs[input.name] = as_one_sample(values, input);
    }
    return batch;
  }

 private:
  std::vector<Path> files_;
  Path root_;
  Extractor extractor_;
  bool may_cut_;
  std::vector<std::pair<TensorSpec, Role>> inputs_;
  std::optional<TensorSpec> signal_;
  Lengths lengths_;
};

}  // namespace

std::shared_ptr<const Dataset> open_sounds(std::vector<Path> files, const Path& root,
                                           const std::vector<TensorSpec>& inputs,
                                           const Preprocess& options) {
  return std::make_shared<SoundDataset>(std::move(files), root, inputs, options);
}

}  // namespace hone
