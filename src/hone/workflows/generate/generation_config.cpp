#include "hone/workflows/generate/generation_config.hpp"

#include <fmt/format.h>

#include "hone/base/os/file.hpp"
#include "hone/data/preprocess/source.hpp"

namespace hone {
namespace {

// An entry is one token, a list of them, or an object of them by name.
std::vector<int64_t> tokens_in(const Json& config, const char* key) {
  std::vector<int64_t> tokens;
  for (const Json& token : config.value(key, Json())) tokens.push_back(token);
  return tokens;
}

GenerationConfig from_json(const Json& config) {
  GenerationConfig found{tokens_in(config, "eos_token_id"), tokens_in(config, "suppress_tokens"),
                         tokens_in(config, "begin_suppress_tokens")};
  const auto add = [&](const std::vector<int64_t>& choices) {
    if (!choices.empty()) found.start.push_back(choices);
  };
  add(tokens_in(config, "decoder_start_token_id"));
  add(tokens_in(config, "forced_bos_token_id"));
  // Whisper's start is a language, which it may find out itself, a task, and a mark for no times.
  const Json forced = config.value("forced_decoder_ids", Json());
  for (const Json& entry : forced)
    add(entry.at(1).is_null() ? tokens_in(config, "lang_to_id")
                              : std::vector<int64_t>{entry[1].get<int64_t>()});
  if (forced.empty() && config.contains("task_to_id")) {
    add(tokens_in(config, "lang_to_id"));
    add({config["task_to_id"].at("transcribe").get<int64_t>()});
  }
  const std::vector<int64_t> untimed = tokens_in(config, "no_timestamps_token_id");
  if (!found.start.empty() && found.start.back() != untimed) add(untimed);
  return found;
}

}  // namespace

GenerationConfig read_generation_config(const Path& model) {
  // Each file, and where in it the tokens stand.
  for (const auto& [name, place] :
       {std::pair{"generation_config.json", ""}, std::pair{"genai_config.json", "/model"},
        std::pair{"config.json", ""}}) {
    const auto path = file_beside(model, name);
    if (!path) continue;
    try {
      const Json config = Json::parse(read_file(*path, "configuration").view());
      return from_json(config.at(Json::json_pointer(place)));
    } catch (const Json::exception& error) {
      throw bad_input(fmt::format("'{}' is damaged: {}", path->string(), error.what()),
                      "save it again with the tool that exported the model");
    }
  }
  return {};
}

}  // namespace hone
