#include "control/guests.h"

#include "store/sessions.h"

namespace paddock::control {
namespace {

constexpr std::size_t kMaxSandboxStreams = 512;
constexpr std::size_t kMaxTenantStreams = 5000;
constexpr std::size_t kMaxServerStreams = 20'000;

class PortConnection final : public sys::Duplex {
 public:
  PortConnection(std::shared_ptr<Visit> visit, std::unique_ptr<sys::Duplex> port)
      : visit_(std::move(visit)), port_(std::move(port)) {}

  Task<std::size_t> read(std::string& buffer, Deadline deadline) override {
    visit_->touch();
    return port_->read(buffer, deadline);
  }
  Task<> write(std::string_view data, Deadline deadline) override {
    visit_->touch();
    return port_->write(data, deadline);
  }
  void end_output() override { port_->end_output(); }
  Task<> drain(Deadline deadline) override { return port_->drain(deadline); }

 private:
  std::shared_ptr<Visit> visit_;
  std::unique_ptr<sys::Duplex> port_;
};

}  // namespace

Visit::Visit(std::shared_ptr<Presence> presence, Use use, Kind kind, std::shared_ptr<void> place)
    : presence_(std::move(presence)), use_(use), kind_(kind), place_(std::move(place)) {
  if (kind_ == Kind::working) ++presence_->streams;
}

Visit::~Visit() {
  if (kind_ == Kind::waiting) return;
  --presence_->streams;
  touch();
}

void Visit::touch() const {
  if (presence_->shown_state() == model::SandboxState::running) presence_->touch(use_);
}

std::shared_ptr<void> Guests::take_place(const std::string& tenant, const std::string& sandbox_id) {
  const std::array<std::string, 3> holders{"sandbox " + sandbox_id, "tenant " + tenant, "the server"};
  constexpr std::array kLimits{kMaxSandboxStreams, kMaxTenantStreams, kMaxServerStreams};
  for (std::size_t i = 0; i < holders.size(); ++i) {
    const auto taken = places_.find(holders.at(i));
    if (taken != places_.end() && taken->second >= kLimits.at(i))
      throw Error(ErrorKind::rate_limited, "{} already has {} open streams", taken->first, taken->second);
  }
  for (const std::string& holder : holders) ++places_[holder];
  return {nullptr, [this, holders](void*) {
            for (const std::string& holder : holders) {
              if (--places_.at(holder) == 0) places_.erase(holder);
            }
          }};
}

Task<std::shared_ptr<model::Guest>> Guests::reach(const std::string& tenant, const std::string& sandbox_id,
                                                  Use use) {
  const std::shared_ptr<Presence> presence = commons_.roster.find(tenant, sandbox_id);
  co_return co_await lifecycle_.reach(presence, use);
}

Task<std::shared_ptr<Visit>> Guests::visit(const std::string& tenant, const std::string& sandbox_id, Use use,
                                           Visit::Kind kind) {
  const std::shared_ptr<Presence> presence = commons_.roster.find(tenant, sandbox_id);
  std::shared_ptr<void> place = take_place(tenant, sandbox_id);
  std::shared_ptr<model::Guest> guest = co_await lifecycle_.reach(presence, use);
  auto visit = std::make_shared<Visit>(presence, use, kind, std::move(place));
  visit->guest_ = std::move(guest);
  co_return visit;
}

Task<std::shared_ptr<sys::Duplex>> Guests::connect(const std::string& tenant, const std::string& sandbox_id,
                                                   std::uint16_t port, bool skips_loopback) {
  std::shared_ptr<Visit> stay = co_await visit(tenant, sandbox_id, Use::access, Visit::Kind::waiting);
  std::unique_ptr<sys::Duplex> connection = co_await stay->guest().connect(port, skips_loopback);
  co_return std::make_shared<PortConnection>(std::move(stay), std::move(connection));
}

Task<SandboxStats> Guests::stats(const std::string& tenant, const std::string& sandbox_id) {
  const model::Sandbox sandbox = commons_.roster.as_shown(co_await commons_.roster.read(tenant, sandbox_id));
  if (sandbox.state != model::SandboxState::running)
    throw model::not_running(sandbox_id, sandbox.state, sandbox.failure);
  const std::shared_ptr<model::Guest> guest = co_await commons_.node.guest(sandbox_id);
  SandboxStats stats{.size = sandbox.size};
  stats.guest = co_await guest->stats();
  stats.denials = co_await store::count_denials(commons_.store, tenant, sandbox_id);
  co_return stats;
}

Task<std::string> Guests::console(const std::string& tenant, const std::string& sandbox_id) {
  const model::Sandbox sandbox = commons_.roster.as_shown(co_await commons_.roster.read(tenant, sandbox_id));
  try {
    co_return co_await commons_.node.console(sandbox_id);
  } catch (const Error& error) {
    if (error.detail("reason") != "sandbox_not_running") throw;
  }
  co_return "";  // It went with the VM.
}

}  // namespace paddock::control
