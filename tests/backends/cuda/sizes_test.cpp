// Arithmetic on sizes that vary, against the same on integers.

#include "hone/backends/cuda/ir/index.hpp"
#include "hone/backends/cuda/sizes/bucket.hpp"
#include "hone/base/random.hpp"
#include "support/support.hpp"

namespace hone::test {
namespace {

using compiler::Atom;
using compiler::Bucket;
using compiler::floor_div;
using compiler::Index;
using compiler::Point;
using compiler::Size;

// Three dimensions, with hints and one other point drawn from their ranges.
struct Trial {
  explicit Trial(Random& random) {
    Shape values;
    for (const char* name : {"n", "h", "w"}) {
      const auto low = static_cast<int64_t>(1 + random.below(4));
      dimensions.push_back(bucket.add_dimension(name, {low, low + 30},
                                                low + static_cast<int64_t>(random.below(31))));
      values.push_back(low + static_cast<int64_t>(random.below(31)));
    }
    point = Point(values);
  }

  Bucket bucket;
  compiler::Sizes dimensions;
  Point point;
};

int64_t value_of(const Index& index, const Shape& variables, Point& point) {
  int64_t sum = index.offset().at(point);
  for (const auto& [atom, factor] : index.terms()) {
    const int64_t x = atom->kind == Atom::Kind::Variable
                          ? variables[std::stoi(atom->key)]
                          : value_of(atom->dividend, variables, point);
    EXPECT_GE(x, 0);
    const int64_t divisor = atom->divisor.at(point);
    sum += factor.at(point) * (atom->kind == Atom::Kind::Remainder ? x % divisor : x / divisor);
  }
  return sum;
}

}  // namespace

TEST(Size, KeepsItsValueAndEachComparisonHoldsAllOverTheBucket) {
  Random random(5);
  int inside = 0;
  for (int round = 0; round < 4000; ++round) {
    Trial trial(random);
    std::vector<std::pair<Size, int64_t>> pool;
    for (size_t i = 0; i < 3; ++i)
      pool.emplace_back(trial.dimensions[i], trial.point.dimensions()[i]);
    for (int step = 0; step < 7; ++step) {
      const auto [a, x] = pool[pool.size() - 1 - random.below(3)];
      const auto [b, y] = pool[random.below(pool.size())];
      const auto [d, z] = pool[random.below(3)];
      const auto n = static_cast<int64_t>(2 + random.below(7));
      const std::pair<Size, int64_t> choices[] = {{a * n + b, x * n + y},
                                                  {a - b + n, x - y + n},
                                                  {a * d, x * z},
                                                  {a / n, floor_div(x, n)},
                                                  {a / d, floor_div(x, z)},
                                                  {a % n, x - floor_div(x, n) * n},
                                                  {min_of(a, b), std::min(x, y)},
                                                  {max_of(a, n), std::max(x, n)}};
      const auto [size, wanted] = pool.emplace_back(choices[random.below(std::size(choices))]);
      const bool asks = random.below(6) == 0;
      const bool less = asks && size < b;
      const bool equal = asks && size == b;
      if (!trial.bucket.holds(trial.point)) break;
      ++inside;
      ASSERT_EQ(size.at(trial.point), wanted) << size.text();
      ASSERT_TRUE(size.low() <= wanted && wanted <= size.high()) << size.text();
      ASSERT_EQ(wanted % std::max<int64_t>(size.alignment(), 1), 0) << size.text();
      ASSERT_TRUE(!asks || (less == (wanted < y) && equal == (wanted == y))) << size.text();
    }
    Point hints = trial.bucket.hints();
    ASSERT_TRUE(trial.bucket.holds(hints));
  }
  EXPECT_GT(inside, 20000);
}

TEST(Size, HasOneFormForWhatIsEqual) {
  Bucket bucket;
  const Size h = bucket.add_dimension("h", {1, 1000}, 64);
  const Size past = bucket.add_dimension("past length", {0, 1000}, 9);
  EXPECT_EQ((((h - 1) / 2 + 1 - 1) / 2 + 1).text(), "((h+3)/4)");
  EXPECT_EQ((12 * (past + h) * h / (past + h)).text(), "12*h");
  EXPECT_TRUE(surely(h * h >= h));
  EXPECT_THAT(bucket.conditions(), ElementsAre("1 <= h <= 1000", "0 <= past_length <= 1000"));
  EXPECT_TRUE(2 * (past + h) < 513);
  EXPECT_EQ(bucket.conditions().back(), "1 <= h+past_length <= 256");
  bucket.seal();
  EXPECT_TRUE(past + h <= 256);
  EXPECT_THAT(error_of([&] { h.pinned(); }), HasSubstr("finished program"));
}

TEST(Index, KeepsItsValueAndItsBoundsWhereSizesVary) {
  Random random(3);
  for (int round = 0; round < 2000; ++round) {
    Trial trial(random);
    trial.bucket.seal();
    const compiler::Sizes& d = trial.dimensions;
    const compiler::Sizes sizes{
        2, 8, 12, d[0], d[1], 8 * d[2], d[1] * d[2], (d[1] + 1) / 2, d[0] + d[2]};
    const auto pick = [&] { return sizes[random.below(sizes.size())]; };
    Shape variables;
    std::vector<std::pair<Index, int64_t>> pool;
    for (int i = 0; i < 3; ++i) {
      const Size size = pick() * pick();
      variables.push_back(static_cast<int64_t>(random.below(size.at(trial.point))));
      pool.emplace_back(Index::variable(std::to_string(i), size), variables.back());
    }
    for (int step = 0; step < 5; ++step) {
      const auto [a, x] = pool[pool.size() - 1 - random.below(3)];
      const auto [b, y] = pool[random.below(pool.size())];
      const Size size = pick();
      const int64_t n = size.at(trial.point);
      const size_t choice = random.below(4);
      const Index index = choice == 0
                              ? a * size + b
                              : (choice == 1 ? a - b - size : (choice == 2 ? a / size : a % size));
      const int64_t wanted =
          Shape{x * n + y, x - y - n, floor_div(x, n), x - floor_div(x, n) * n}[choice];
      if (std::abs(wanted) > 1 << 24) break;
      pool.emplace_back(index, wanted);
      ASSERT_EQ(value_of(index, variables, trial.point), wanted);
      ASSERT_EQ(value_of(index.joined(), variables, trial.point), wanted);
      ASSERT_TRUE(index.low().at(trial.point) <= wanted && wanted <= index.high().at(trial.point));
    }
  }
}

TEST(Index, JoinsTheDigitsOfAPositionWhereSizesVary) {
  Bucket bucket;
  const Size n = bucket.add_dimension("n", {1, 8}, 2);
  const Size h = (bucket.add_dimension("h", {1, 99}, 9) + 1) / 2;
  const Size w = bucket.add_dimension("w", {5, 99}, 9) - 4;
  const Index position = Index::variable("t", 8 * n * h * w) * 8 + Index::variable("l", 8);
  const compiler::Sizes shape{n, h, w, 64};
  EXPECT_EQ(flatten(unflatten(position, shape), shape).key(), position.key());
}

}  // namespace hone::test
