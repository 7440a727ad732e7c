#include "hone/workflows/generate/generate.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hone/base/bytes.hpp"
#include "hone/base/convert.hpp"
#include "hone/base/log.hpp"
#include "hone/base/option.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/progress.hpp"
#include "hone/data/preprocess/source.hpp"
#include "hone/data/preprocess/tokenizer.hpp"
#include "hone/data/texts.hpp"
#include "hone/workflows/generate/generation_config.hpp"

namespace hone {
namespace {

constexpr const char* kEncoded = "encoder_hidden_states";
constexpr const char* kEncoderMask = "encoder_attention_mask";

// Sizes are rounded up, so that the cache serves the next prompt too.
int64_t rounded(int64_t tokens) { return static_cast<int64_t>(round_up(tokens, 64)); }

class Generation {
 public:
  explicit Generation(const GenerateRequest& request)
      : request_(request),
        job_(request.job),
        intake_(subject_intake(job_)),
        config_(read_generation_config(job_.subject)),
        options_{request.max_tokens, request.sampling, config_.stop_tokens, config_.suppressed,
                 config_.suppressed_first} {
    intake_.preprocess.may_cut = false;
    options_.sampling.seed = job_.data.seed;
    options_.on_token = [this](size_t prompt, int64_t) {
      note_token(prompt);
      return true;
    };
    if (config_.stop_tokens.empty())
      log_warning("no generation_config.json beside the model names a token that ends a text");
  }

  GenerateResult run() {
    refuse_split_decoder(intake_.inputs);
    const bool encodes = std::ranges::count(intake_.inputs, kEncoded, &TensorSpec::name) > 0;
    if (!encodes && !request_.encoder.empty())
      throw bad_input("the decoder reads no encoder's results",
                      fmt::format("leave out {}", "encoder"_option));
    TokenRows texts = encodes ? transduce() : continue_prompts();
    for (size_t i = 0; i < texts.size(); ++i) {
      result_.texts[i].tokens = texts[i];
      result_.texts[i].ended = std::ranges::count(config_.stop_tokens, texts[i].back()) > 0;
      if (result_.texts[i].ended) texts[i].pop_back();
    }
    const std::vector<std::string> words = decode_tokens(texts, intake_.preprocess);
    for (size_t i = 0; i < words.size(); ++i) result_.texts[i].text = words[i];
    if (later_tokens_ > 0) result_.tokens_per_second = later_tokens_ / later_seconds_;
    return result_;
  }

 private:
  void note_token(size_t prompt) {
    const double now = clock_.seconds();
    if (result_.first_token_ms == 0) result_.first_token_ms = 1000 * now;
    if (!started_.insert(prompt).second) {
      ++later_tokens_;
      later_seconds_ += now - latest_;
    }
    latest_ = now;
  }

  // A model is built for the shapes that `profile_of` gives its form.
  Decoder open_decoder(const std::function<Profile(const DecoderForm&)>& profile_of) {
    Profile seen;
    if (!is_engine_file(job_.subject)) {
      const Model model = load_source(job_);
      seen = profile_of(DecoderForm::of(model.inputs(), model.outputs(), &model));
    }
    const Subject subject = open_subject(job_, seen);
    result_.subject = describe(subject, job_.subject);
    return Decoder(subject.engine);
  }

  TokenRows continue_prompts() {
    std::vector<Encoding> encodings =
        encode_texts(request_.prompts, intake_.preprocess, {.least = 0});
    for (const std::string& prompt : request_.prompts) result_.texts.push_back({prompt});
    for (const Path& path : request_.inputs) {
      if (!is_text_name(path))
        throw bad_input(fmt::format("'{}' holds no prompts", path.string()),
                        "give a .txt with one on each line, or a table");
      const std::vector<Encoding> more =
          encode_files({path}, false, intake_.preprocess, {.least = 0});
      encodings.insert(encodings.end(), more.begin(), more.end());
      for (size_t i = 0; i < more.size(); ++i)
        result_.texts.push_back({fmt::format("{}[{}]", path.filename().string(), i)});
    }
    TokenRows prompts;
    int64_t longest = 1;
    for (const Encoding& encoding : encodings)
      longest = std::max(longest, std::ssize(prompts.emplace_back(encoding.ids)));
    Decoder decoder = open_decoder([&](const DecoderForm& form) {
      constexpr int64_t kMostRows = 8;
      const int64_t rows =
          form.can_pad() ? std::clamp<int64_t>(std::ssize(prompts), 1, kMostRows) : 1;
      return form.profile(rows, 64, rounded(longest + request_.max_tokens));
    });
    clock_ = {};
    return decoder.generate(prompts, options_);
  }

  Job encoder_job() const {
    Job job{.subject = request_.encoder,
            .data = {.preprocess = job_.data.preprocess},
            .backend = job_.backend};
    const bool built = is_engine_file(job_.subject);
    const char* name = built ? "encoder_model.engine" : "encoder_model.onnx";
    if (job.subject.empty()) job.subject = file_beside(job_.subject, name).value_or(Path());
    if (job.subject.empty())
      throw bad_input(fmt::format("the decoder needs an encoder, and no {} lies beside it", name),
                      fmt::format("name it with {}", "encoder"_option));
    job.data.preprocess.model = job_.subject;
    job.verify = job_.verify;
    if (!is_engine_file(job.subject)) job.convert.precision = job_.convert.precision;
    return job;
  }

  // The encoder's inputs for each prompt, and for each sample of the files.
  std::vector<TensorMap> read_sources(const Job& job) {
    Intake intake = subject_intake(job);
    intake.preprocess.may_cut = false;
    std::vector<TensorMap> runs;
    const auto read = [&](const Samples& samples) {
      for (size_t i = 0; i < samples.size(); ++i) {
        const Batch sample = samples.read(i);
        runs.push_back(sample.inputs);
        result_.texts.push_back({sample.rows.at(0).name});
      }
    };
    if (!request_.prompts.empty())
      read({open_texts(request_.prompts, intake.inputs, intake.preprocess), intake.inputs});
    for (const Path& path : request_.inputs)
      read(open_data(path, intake.inputs, {}, intake.preprocess, intake.folds));
    return runs;
  }

  TokenRows transduce() {
    if (config_.start.empty())
      throw bad_input("nothing tells the token with which the decoder starts",
                      "put the model's generation_config.json beside it");
    const Job job = encoder_job();
    const std::vector<TensorMap> sources = read_sources(job);
    const Subject encoding = open_subject(job, range_of(sources));
    Session encoder(encoding.engine);
    const auto encode = [&](const TensorMap& source) {
      TensorMap given{
          {kEncoded, encoder.run(source).at(encoding.engine->info().outputs.at(0).name)}};
      if (std::ranges::count(intake_.inputs, kEncoderMask, &TensorSpec::name) > 0)
        given[kEncoderMask] = source.at("attention_mask");
      return given;
    };
    Decoder decoder = open_decoder([&](const DecoderForm& form) {
      std::vector<TensorMap> encoded(sources.size());
      std::ranges::transform(sources, encoded.begin(), encode);
      return with_encoder(form, range_of(encoded));
    });
    TokenRows texts;
    clock_ = {};
    for (const TensorMap& source : sources) {
      State state;
      for (const auto& [name, tensor] : encode(source)) state.set(name, tensor);
      started_.clear();
      GenerateOptions options = options_;
      options.sampling.seed += texts.size();
      texts.push_back(decoder.generate(state, {start_text(decoder, state)}, options).at(0));
    }
    return texts;
  }

  static Profile range_of(const std::vector<TensorMap>& runs) {
    return survey(samples_from(runs, {}), false).seen;
  }

  // The keys of cross-attention are empty at first, and then as long as what was encoded.
  Profile with_encoder(const DecoderForm& form, Profile profile) const {
    profile.merge(form.profile(1, 1, rounded(std::ssize(config_.start) + request_.max_tokens)));
    for (const StatePair& pair : form.pairs) {
      const auto start = initial_state(find_input(form.inputs, pair.input), pair, form.inputs, 1);
      if (!start || !pair.once || !pair.axis) continue;
      Shape full = start->shape();
      full[*pair.axis] = profile.at(kEncoded).max.at(1);
      profile[pair.input] = {start->shape(), full, full};
    }
    return profile;
  }

  // Runs the start as far as the model has choices to make, and returns the tokens that are left.
  std::vector<int64_t> start_text(Decoder& decoder, State& state) const {
    std::vector<int64_t> waiting;
    for (const std::vector<int64_t>& choices : config_.start) {
      if (choices.size() == 1) {
        waiting.push_back(choices[0]);
        continue;
      }
      const std::vector<float> logits = to_floats(decoder.step(state, {waiting}));
      waiting = {std::ranges::max(choices, {}, [&](int64_t token) { return logits.at(token); })};
    }
    return waiting;
  }

  const GenerateRequest& request_;
  const Job& job_;
  Intake intake_;
  GenerationConfig config_;
  GenerateOptions options_;
  GenerateResult result_;
  Stopwatch clock_;
  std::set<size_t> started_;
  double latest_ = 0;
  double later_tokens_ = 0;
  double later_seconds_ = 0;
};

}  // namespace

GenerateResult execute(const GenerateRequest& request) {
  if (request.prompts.empty() && request.inputs.empty())
    throw bad_input("there is nothing to start from",
                    fmt::format("give {} or {}", "prompt"_option, "inputs"_option));
  check_sampling(request.sampling);
  return Generation(request).run();
}

}  // namespace hone
