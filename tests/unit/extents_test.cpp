#include "sys/extents.h"

#include <bitset>

#include "support.h"

namespace paddock::test {
namespace {

using Bits = std::bitset<200>;

Bits random_bits() {
  Bits bits;
  for (std::size_t run = pick(0, 8); run > 0; --run) {
    for (std::size_t at = pick(0, 199), length = pick(1, 40); at < bits.size() && length > 0; --length)
      bits.set(at++);
  }
  return bits;
}

sys::Extents extents_of(const Bits& bits) {
  sys::Extents extents;
  for (std::size_t at = 0; at < bits.size(); ++at) {
    if (bits[at]) sys::append(extents, {at, 1});
  }
  return extents;
}

TEST(Extents, BehaveAsSets) {
  expect_always([] {
    const Bits a = random_bits();
    const Bits b = random_bits();
    RC_ASSERT(static_cast<bool>(sys::unite(extents_of(a), extents_of(b)) == extents_of(a | b)));
    RC_ASSERT(static_cast<bool>(sys::subtract(extents_of(a), extents_of(b)) == extents_of(a & ~b)));
    RC_ASSERT(static_cast<bool>(sys::intersect(extents_of(a), extents_of(b)) == extents_of(a & b)));
    RC_ASSERT(sys::total_length(extents_of(a)) == a.count());
  });
}

TEST(Extents, SplitIntoStretchesThatAddUpAgain) {
  expect_always([] {
    const sys::Extents whole = extents_of(random_bits());
    const std::size_t stride = pick(1, 64);
    sys::Extents joined;
    std::set<std::uint64_t> stretches;
    for (const sys::Extents& group : sys::split_every(stride, whole)) {
      RC_ASSERT(group.front().offset / stride == (group.back().end() - 1) / stride);
      RC_ASSERT(stretches.insert(group.front().offset / stride).second);
      joined = sys::unite(joined, group);
    }
    RC_ASSERT(static_cast<bool>(joined == whole));
  });
}

}  // namespace
}  // namespace paddock::test
