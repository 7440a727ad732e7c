// How much of a 16-bit model stays in FP32 when its error comes from all over.

#include <fmt/format.h>

#include "hone/data/arrays.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

constexpr int kProducts = 16;

// The parameter is the command that converts.
class Widening : public CliTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    save_chain(1);
    write_arrays(path("a.npy"), {{"", random_tensor({64, 32}, 1)}});
    write_arrays(path("b.npy"), {{"", random_tensor({64, 32}, 2)}});
  }

  // The gain magnifies the error, but not the output's range.
  void save_chain(double gain, int products = kProducts) const {
    std::string weights;
    std::string body;
    for (int i = 0; i < products; ++i) {
      weights += fmt::format(", float[32,32] w{}", i);
      body += fmt::format("p{0} = MatMul(t{0}, w{0}) t{1} = Tanh(p{0}) ", i, i + 1);
    }
    save("m.onnx", model_of(fmt::format("(float[N,32] t0{}) => (float[N,32] y) <float g = {{{:f}}}>"
                                        " {{ {} z = Mul(t{}, g) y = Tanh(z) }}",
                                        weights, gain, body, products)));
  }

  static std::string command(const std::string& more) {
    return fmt::format("{} m.onnx -o made -p fp16 --backend ort {}", GetParam(), more);
  }

  static std::string data(const std::string& choosing, const std::string& judging) {
    return fmt::format("--calibration-data {}.npy --data {}.npy ", choosing, judging);
  }

  double unwidened(const std::string& figure, const std::string& samples) const {
    const std::string flags = data(samples, samples) + "--no-widen --max-error 1";
    return worst(report(command(flags)), figure);
  }

  // Of the output and its columns.
  static double worst(const Json& result, const std::string& figure) {
    std::vector<double> all;
    for (const Json& difference : result["differences"]) all.push_back(difference[figure]);
    return figure == "cosine" ? std::ranges::min(all) : std::ranges::max(all);
  }

  static int wide_products(const Json& result) {
    return kProducts - result["conversion"]["matrix_products_in_precision"].get<int>();
  }
};

TEST_P(Widening, BuysNoCostlyRoomInAStatedBudget) {
  const double limit = 1.05 * unwidened("max_error", "a");
  const Json result = report(command(data("a", "a") + fmt::format("--max-error {}", limit)));
  EXPECT_EQ(result["verification"]["status"], "verified");
  EXPECT_EQ(wide_products(result), 0);
}

TEST_P(Widening, BuysCostlyRoomInTheDefaultToleranceOnlyWhereNoCheckFollows) {
  double gain = 1;
  while (unwidened("max_error", "a") < 0.011) save_chain(gain *= 1.15);
  ASSERT_LT(unwidened("max_error", "a"), 0.02);
  EXPECT_EQ(wide_products(report(command(data("a", "a")))), 0);
  EXPECT_GT(wide_products(report(command(data("a", "a") + "--no-verify"))), 0);
}

TEST_P(Widening, KeepsMoreInFp32OnceTheCheckHasFailed) {
  const double a = unwidened("cosine", "a");
  const double b = unwidened("cosine", "b");
  // Trials on the better set find the model just within the budget, and the other just beyond it.
  const std::string flags = (a > b ? data("a", "b") : data("b", "a")) +
                            fmt::format("--min-cosine {} --json", (a + b) / 2);
  const Outcome outcome = hone(command(flags));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json result = outcome.json();
  EXPECT_EQ(result["verification"]["status"], "verified");
  // The samples to test on have turned the first conversion down.
  EXPECT_EQ(result["verification"]["held_out"], false);
  EXPECT_FALSE(result["kept_wide"].empty());
  const Json made =
      report(fmt::format("accuracy --reference m.onnx --candidate made --backend ort --data {}.npy",
                         a > b ? "b" : "a"));
  EXPECT_GE(worst(made, "cosine"), (a + b) / 2);
}

TEST_P(Widening, SearchesAgainIfTheSamplesThatChoseWereTooEasy) {
  // The worst error of one sample is far below that of many.
  write_arrays(path("easy.npy"), {{"", random_tensor({1, 32}, 3)}});
  const double easy = unwidened("max_error", "easy");
  const double hard = unwidened("max_error", "a");
  ASSERT_LT(easy / 0.8, 0.95 * hard);
  const Json result =
      report(command(data("easy", "a") + fmt::format("--max-error {}", 0.95 * hard)));
  EXPECT_EQ(result["verification"]["status"], "verified");
  EXPECT_GT(wide_products(result), 0);
}

TEST_P(Widening, EndsAtTheTimeLimitAndTheCheckStillDecides) {
  const std::string tight =
      data("a", "a") + fmt::format("--max-error {} ", 0.7 * unwidened("max_error", "a"));
  EXPECT_THAT(refusal(command(tight + "--time-limit 0"), 3), HasSubstr("--time-limit has passed"));
  EXPECT_GT(wide_products(report(command(tight + "--time-limit 3600"))), 0);
}

TEST_P(Widening, FindsTheCulpritAmongMoreStretchesThanItCanTry) {
  std::string body;
  for (int i = 0; i < 600; ++i) {
    // Adding 500 and taking it off again leaves two bits after the point.
    body += i == 417 ? fmt::format("[culprit] p{0} = Gemm(t{0}, e, far) t{1} = Sub(p{0}, far) ", i,
                                   i + 1)
                     : fmt::format("t{1} = MatMul(t{0}, e) ", i, i + 1);
  }
  save("m.onnx", model_of(fmt::format("(float[N,2] t0) => (float[N,2] t600) <float[2,2] e = {{0, "
                                      "1, 1, 0}}, float[2] far = {{500, 500}}> {{ {} }}",
                                      body)));
  write_arrays(path("a.npy"), {{"", random_tensor({64, 2}, 1)}});
  const Json result = report(command(data("a", "a")));
  EXPECT_EQ(result["verification"]["status"], "verified");
  EXPECT_EQ(result["conversion"]["matrix_products_in_precision"], 599);
}

TEST_P(Widening, GivesUpAtOnceWhereAnyRoundingMissesTheBudget) {
  save_chain(1, 30);
  EXPECT_THAT(refusal(command(data("a", "a") + "--max-error 1e-6"), 3),
              AllOf(HasSubstr("cannot help"), Not(HasSubstr("Ranking"))));
}

INSTANTIATE_TEST_SUITE_P(Commands, Widening, testing::Values("convert", "build"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace hone::test
