// The table of options, and what is made from it.

#include <fmt/format.h>
#include "hone/base/option.hpp"
#include "hone/workflows/build.hpp"
#include "hone/workflows/options/call.hpp"
#include "hone/workflows/options/commands.hpp"
#include "hone/workflows/options/table.hpp"
#include "hone/workflows/sweep/sweep.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

// A value that the option takes, and that is not its default.
std::string example_for(const Option& option) {
  static const std::map<std::string, std::string> special = {
      {"precision", "fp16"},    {"io_type", "fp16"},
      {"method", "entropy"},    {"percentile", "90"},
      {"task", "embedding"},    {"provider_option", "a=b"},
      {"target_arch", "sm89"},  {"profiling_verbosity", "none"},
      {"shard", "2/3"},         {"streams", "2"},
      {"duration", "2"},        {"pin", "a=1"},
      {"sample_rate", "16000"}, {"weights", "int4"},
      {"weight_block", "64"}};
  return special.contains(option.name) ? special.at(option.name) : "1";
}

}  // namespace

TEST(Options, NoCommandHasANameTwice) {
  for (const Command& command : commands()) {
    const auto call = command.start();
    std::set<std::string> names;
    for (const Option& option : call->options())
      EXPECT_TRUE(names.insert(option.name).second) << command.name << " " << option.name;
  }
}

TEST(Options, EachThatChangesTheEngineChangesTheCacheKey) {
  Job blank;
  const Options all = job_options(blank);
  for (size_t i = 0; i < all.size(); ++i) {
    Job job;
    job_options(job)[i].set(example_for(all[i]));
    EXPECT_EQ(engine_options(job) != engine_options({}), all[i].changes_engine) << all[i].name;
  }
  EXPECT_TRUE(find_option(all, "tf32")->changes_engine);
  EXPECT_FALSE(find_option(all, "threads")->changes_engine);
}

TEST(Options, AllOfASweepsReachItsChildren) {
  SweepRequest parent;
  for (const Option& option : options_of(parent)) option.set(example_for(option));
  SweepRequest child;
  restore_values(options_of(child), save_values(options_of(parent)));
  EXPECT_EQ(save_values(options_of(child)), save_values(options_of(parent)));
  EXPECT_EQ(child.options.shards, 3);
  EXPECT_EQ(child.options.timing.iterations, std::nullopt);
  EXPECT_TRUE(child.job.convert.method_stated);
  EXPECT_EQ(child.job.backend.provider_options.at("a"), "b");
}

TEST(Options, AreSpelledByWhoeverCalls) {
  const auto message = [] {
    return error_of([] { find_command("build").start()->set("effort", "9"); });
  };
  EXPECT_THAT(message(), HasSubstr("`effort` cannot be '9'"));
  const SpellingScope scope(
      [](const OptionId& option) { return std::optional(fmt::format("/{}", option.name)); });
  EXPECT_THAT(message(), HasSubstr("/effort cannot be '9'"));
}

TEST_F(CliTest, ACommandGivesATypedResult) {
  save("m.onnx", small_classifier());
  const BuildResult result = execute(BuildRequest{{.subject = path("m.onnx"),
                                                   .convert = {.precision = Precision::Fp16},
                                                   .backend = {.name = "ort"}},
                                                  path("m.engine")});
  EXPECT_EQ(result.path, path("m.engine"));
  EXPECT_TRUE(result.manifest.verification.verified());
  EXPECT_EQ(result.manifest.findings.conversion.value().convolutions_in_precision, 2);
}

}  // namespace hone::test
