#include "control/ledger.h"

#include "support.h"

namespace paddock::test {
namespace {

using control::Consumption;
using model::SandboxState;

// What a ledger has been told, added up anew each time.
struct Books {
  std::map<std::string, model::Sandbox> sandboxes;
  std::map<std::string, model::Snapshot> snapshots;
  std::map<std::string, std::pair<std::uint64_t, control::Ledger::Claim>> memory_claims;
  std::vector<std::pair<Consumption, control::Ledger::Claim>> claims;

  Consumption total() const {
    Consumption sum{.sandboxes = sandboxes.size()};
    std::map<std::string, std::uint64_t> states;
    for (const auto& [id, sandbox] : sandboxes) {
      const std::uint64_t own = model::has_vm(sandbox.state) ? sandbox.placement.origin.size.memory_mib : 0;
      sum.memory_mib += std::max(own, memory_claims.contains(id) ? memory_claims.at(id).first : 0);
      if (sandbox.saved) states[sandbox.saved->manifest] = sandbox.saved->size_bytes;
    }
    for (const auto& [id, snapshot] : snapshots) states[snapshot.state.manifest] = snapshot.state.size_bytes;
    for (const auto& [manifest, bytes] : states) sum.saved_bytes += bytes;
    for (const auto& [amount, claim] : claims) sum += amount;
    return sum;
  }
};

model::SavedState some_state() {
  const std::size_t which = pick(1, 4);
  return {.manifest = std::to_string(which), .size_bytes = std::uint64_t{1} << (4 * which)};
}

void take_a_step(control::Ledger& ledger, Books& books) {
  const std::string id = std::to_string(pick(0, 3));
  switch (pick(0, 6)) {
    case 0: {
      constexpr std::array kStates{SandboxState::running, SandboxState::paused, SandboxState::suspended,
                                   SandboxState::failed};
      model::Sandbox& sandbox = books.sandboxes[id] = {.id = id, .state = kStates.at(pick(0, 3))};
      sandbox.placement.origin.size.memory_mib = pick(512, 4096);
      if (pick(0, 1) == 1) sandbox.saved = some_state();
      ledger.put_sandbox(sandbox);
      return;
    }
    case 1:
      books.memory_claims.erase(id);
      books.sandboxes.erase(id);
      ledger.remove_sandbox(id);
      return;
    case 2:
      return ledger.put_snapshot(
          books.snapshots.try_emplace(id, model::Snapshot{.id = id, .state = some_state()}).first->second);
    case 3:
      books.snapshots.erase(id);
      ledger.remove_snapshot(id);
      return;
    case 4:
      if (books.memory_claims.erase(id) == 0 && books.sandboxes.contains(id)) {
        const std::uint64_t mib = pick(512, 4096);
        books.memory_claims[id] = {mib, ledger.claim_memory(id, mib)};
      }
      return;
    case 5: {
      const Consumption amount{pick(0, 2), pick(0, 9), pick(0, 9), pick(0, 9), pick(0, 9)};
      books.claims.emplace_back(amount, ledger.claim(amount));
      return;
    }
    default:
      if (!books.claims.empty()) books.claims.erase(books.claims.begin());
  }
}

TEST(Ledger, ItsRunningTotalIsTheSumOfWhatItWasTold) {
  expect_always([] {
    const auto ledger = std::make_shared<control::Ledger>();
    Books books;
    for (std::size_t steps = pick(1, 100); steps > 0; --steps) {
      take_a_step(*ledger, books);
      RC_ASSERT(ledger->total() == books.total());
    }
  });
}

TEST(Ledger, ASandboxThatIsBeingDeletedKeepsItsShareUntilItHasGone) {
  const auto ledger = std::make_shared<control::Ledger>();
  model::Sandbox sandbox{.id = "a", .state = SandboxState::running, .placement = {.machine_id = "vm"}};
  ledger->put_sandbox(sandbox);
  ledger->set_disks({{"vm", 5}, {"another tenant's", 70}});
  sandbox.state = SandboxState::deleting;
  ledger->put_sandbox(sandbox);
  EXPECT_EQ(ledger->total(), (Consumption{.sandboxes = 1, .memory_mib = 1024, .disk_bytes = 5}));
  ledger->remove_sandbox("a");
  EXPECT_EQ(ledger->total(), Consumption());
}

}  // namespace
}  // namespace paddock::test
