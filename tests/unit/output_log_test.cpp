#include "guest/output_log.h"

#include "support.h"

namespace paddock::test {
namespace {

TEST(OutputLog, AReaderGetsEveryByteHoweverTheLogIsTrimmed) {
  expect_always([] {
    guest::OutputLog log;
    std::array<std::string, 2> written;
    std::array<std::string, 2> read;
    std::uint64_t next = 1;
    const auto read_one = [&] {
      const model::OutputChunk& chunk = log.read(next);
      RC_ASSERT(chunk.seq == next);
      read.at(static_cast<std::size_t>(chunk.stream)) += chunk.data;
      ++next;
    };
    for (std::size_t step = pick(0, 200); step > 0; --step) {
      const std::size_t action = pick(0, 3);
      if (action < 2) {
        const std::string data(pick(1, 9000), static_cast<char>(step));
        log.append(static_cast<model::OutputStream>(action), data);
        written.at(action) += data;
      } else if (action == 2 && next < log.end_seq()) {
        read_one();
      } else {
        const std::size_t limit = pick(0, 50'000);
        log.trim(limit, next);
        RC_ASSERT(log.cost() <= limit || log.first_seq() == next);
      }
    }
    while (next < log.end_seq()) read_one();
    RC_ASSERT_FALSE(static_cast<bool>(read != written));
    log.trim(0, next);
    RC_ASSERT(log.cost() == 0U);
  });
}

TEST(OutputLog, TinyWritesDoNotUseUpTheBudget) {
  guest::OutputLog log;
  for (int i = 0; i < 100'000; ++i) log.append(model::OutputStream::out, "x");
  EXPECT_LT(log.cost(), 101'000U);
}

}  // namespace
}  // namespace paddock::test
