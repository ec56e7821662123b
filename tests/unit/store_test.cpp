#include "store/store.h"

#include "store/schema.h"
#include "store/sessions.h"
#include "store/sqlite.h"
#include "support.h"

namespace paddock::test {
namespace {

class StoreTest : public testing::Test {
 protected:
  StoreTest() { sys::run(loop_, store::migrate(*database_)); }

  store::Changes with_session(store::Changes changes) const {
    store::add_session(changes, session_);
    return changes;
  }

  bool commit(const store::Changes& changes) {
    return await(loop_, store_.try_commit(changes, store::Durability::process));
  }

  TemporaryFolder folder_;
  Loop loop_;
  std::unique_ptr<store::Database> database_ = store::open_sqlite(folder_.path() / "db");
  store::Store store_{*database_};
  Time now_ = sys::now();
  model::IdempotencyKey key_{.tenant = "a", .scope = "scope", .key = "key", .fingerprint = "print"};
  model::Sandbox sandbox_{.id = "sandbox", .tenant = "a"};
  model::Session session_{.id = "session", .tenant = "a", .sandbox_id = "sandbox", .expires_at = now_ + 1h};
};

TEST_F(StoreTest, AFailedConditionUndoesTheWholeCommit) {
  ASSERT_TRUE(commit(store::Changes().put(sandbox_)));
  session_.tenant = "b";
  EXPECT_FALSE(commit(with_session(store::Changes().remember(key_, "result", now_))));
  EXPECT_FALSE(await(loop_, store_.find_request(key_, now_)));
  session_.tenant = "a";
  EXPECT_TRUE(commit(with_session(store::Changes().remember(key_, "result", now_))));
}

TEST_F(StoreTest, AKeyIsBoundForADay) {
  ASSERT_TRUE(commit(store::Changes().remember(key_, "first", now_)));
  EXPECT_FALSE(commit(store::Changes().remember(key_, "second", now_ + 23h)));
  EXPECT_TRUE(await(loop_, store_.find_request(key_, now_ + 23h)));
  EXPECT_FALSE(await(loop_, store_.find_request(key_, now_ + 24h)));
  EXPECT_TRUE(commit(store::Changes().remember(key_, "third", now_ + 24h)));
}

TEST_F(StoreTest, PurgingTakesOnlyWhatHasExpired) {
  const model::Operation done{.id = "done", .tenant = "a", .completed_at = now_};
  const model::Operation running{.id = "running", .tenant = "a"};
  ASSERT_TRUE(
      commit(with_session(store::Changes().put(sandbox_).put(done).put(running).remember(key_, "", now_))));
  const auto present = [&] {
    return std::vector{await(loop_, store::find_session(store_, "session", now_)).has_value(),
                       await(loop_, store_.find_request(key_, now_)).has_value(),
                       await(loop_, store_.find_operation("a", "done")).has_value(),
                       await(loop_, store_.find_operation("a", "running")).has_value(),
                       await(loop_, store_.find_sandbox("a", "sandbox")).has_value()};
  };
  commit(store::Changes().purge(now_ + 2h, now_));
  EXPECT_EQ(present(), std::vector({false, true, true, true, true}));
  commit(store::Changes().purge(now_ + 25h, now_ + 1s));
  EXPECT_EQ(present(), std::vector({false, false, false, true, true}));
}

}  // namespace
}  // namespace paddock::test
