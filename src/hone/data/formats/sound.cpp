#include "hone/data/formats/sound.hpp"

#include <fmt/format.h>
#include <sndfile.h>
#include <soxr.h>

#include <cmath>
#include <memory>
#include <numeric>

#include "hone/base/error.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

constexpr int kLongestSeconds = 3600;

Error unreadable(const Path& path, std::string_view why) {
  return bad_input(fmt::format("cannot read the sound '{}': {}", path.string(), why),
                   "save it as WAV or FLAC, in pieces of at most an hour");
}

std::vector<float> resampled(const std::vector<float>& wave, double from, double to) {
  std::vector<float> result(std::llround(static_cast<double>(wave.size()) * to / from));
  if (const char* problem =
          soxr_oneshot(from, to, 1, wave.data(), wave.size(), nullptr, result.data(), result.size(),
                       nullptr, nullptr, nullptr, nullptr))
    throw failure(fmt::format("cannot resample from {} to {} Hz: {}", from, to, problem));
  return result;
}

}  // namespace

// With those that libsndfile lacks, so that they are refused and not passed over.
bool is_sound_name(const Path& path) {
  return is_one_of(lowercase_extension(path),
                   {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac"});
}

std::vector<float> read_sound(const Path& path, int rate) {
  read_file(path, "sound");
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file(
      sf_open(path.string().c_str(), SFM_READ, &info), sf_close);
  if (!file) throw unreadable(path, sf_strerror(nullptr));
  // A file that was written as a stream does not know its length.
  constexpr sf_count_t kBlock = 4096;
  std::vector<float> block(kBlock * info.channels);
  std::vector<float> wave;
  while (const sf_count_t frames = sf_readf_float(file.get(), block.data(), kBlock)) {
    if (sf_error(file.get()) != SF_ERR_NO_ERROR) break;
    for (auto frame = block.begin(); frame < block.begin() + frames * info.channels;
         frame += info.channels) {
      wave.push_back(std::accumulate(frame, frame + info.channels, 0.0F) /
                     static_cast<float>(info.channels));
    }
    if (std::ssize(wave) > int64_t{kLongestSeconds} * info.samplerate)
      throw unreadable(path, "it is too long");
  }
  if (sf_error(file.get()) != SF_ERR_NO_ERROR) throw unreadable(path, sf_strerror(file.get()));
  if (wave.empty()) throw unreadable(path, "it holds no samples");
  return info.samplerate == rate ? wave : resampled(wave, info.samplerate, rate);
}

}  // namespace hone
