#include "egress/gateway/main.h"

#include <malloc.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "egress/gateway/guest.h"

namespace paddock::egress {
namespace {

// Repeats within it become one entry.
constexpr Duration kLogInterval = 100ms;
constexpr std::size_t kEntriesInMessage = 512;
// While the server does not read, entries stay with their sandboxes, where they are bounded.
constexpr std::size_t kMaxControlBacklog = 8 * kMiB;

class Gateway {
 public:
  explicit Gateway(Loop& loop)
      : server_(loop, sys::Fd(kControlFd), true),
        commons_(loop, sys::decode<Settings>(read_given(kSettingsFd)), read_given(kTrustFd), server_),
        farewells_(loop) {}

  Task<> run() { return sys::race(sys::race(obey(), server_.deliver()), report()); }

 private:
  static std::string read_given(int fd) { return sys::read_file(sys::path_of(sys::Fd(fd))); }

  Task<> obey() {
    for (;;) {
      const auto message = sys::decode<ToGateway>(co_await server_.receive());
      if (const auto& change = message.attach) {
        detach(change->sandbox_id);
        auto& guest = guests_[change->sandbox_id] =
            std::make_shared<Guest>(commons_, change->sandbox_id, change->policy);
        guest->start(server_.take_sockets());
      }
      if (message.update) guests_.at(message.update->sandbox_id)->set_policy(message.update->policy);
      if (message.detach) detach(*message.detach);
      if (message.secret) set_secret(*message.secret);
      if (message.certificate) commons_.certificates.take(*message.certificate);
      if (message.sync) {
        commons_.reactor.run_due();  // What has been cut closes.
        send_log();
        server_.send(FromGateway{.synced = message.sync});
      }
    }
  }

  void detach(const std::string& sandbox_id) {
    auto gone = guests_.extract(sandbox_id);
    if (!gone) return;
    send_entries(gone.mapped()->audit.take());
    // Its connections end with it, which is no denial, and stays out of the log.
    gone.mapped()->set_policy({});
    farewells_.spawn(see_off(std::move(gone.mapped())));
  }

  static Task<> see_off(std::shared_ptr<Guest> guest) { co_await guest->tasks.stop(); }

  void set_secret(const SecretChange& change) {
    commons_.secrets.erase(change.id);
    if (change.secret) commons_.secrets.emplace(change.id, HeldSecret(*change.secret));
    for (const auto& [id, guest] : guests_) {
      if (guest->credentials.uses(change.id)) guest->review_flows();
    }
  }

  Task<> report() {
    for (bool behind = false;;) {
      if (!behind) co_await commons_.log_grew.wait(kUntilCancelled);
      co_await sys::sleep_until(after(kLogInterval));
      behind = !send_log();
    }
  }

  // Returns whether that was all of it.
  bool send_log() {
    return std::ranges::all_of(guests_, [this](const auto& guest) {
      if (server_.backlog() > kMaxControlBacklog) return false;
      send_entries(guest.second->audit.take());
      return true;
    });
  }

  void send_entries(std::vector<model::EgressEntry> entries) {
    for (auto next = entries.begin(); next != entries.end();) {
      const auto end = next + std::min<std::ptrdiff_t>(kEntriesInMessage, entries.end() - next);
      server_.send(FromGateway{.log = {std::make_move_iterator(next), std::make_move_iterator(end)}});
      next = end;
    }
  }

  ControlChannel server_;
  Commons commons_;
  std::map<std::string, std::shared_ptr<Guest>> guests_;
  sys::TaskGroup farewells_;
};

}  // namespace

int gateway_main() {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  // Buffers come and go with every burst of traffic. Returned to the kernel, each would be faulted in anew.
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 16 << 20);
  ::close(kProgramFd);
  ::prctl(PR_SET_NAME, "paddock-gateway");
  Loop loop(1);
  std::optional<Gateway> gateway;
  try {
    sys::run(loop, gateway.emplace(loop).run());
  } catch (const std::exception& error) {
    static_cast<void>(std::fputs(error.what(), stderr));
  }
  std::_Exit(1);  // The kernel closes every connection.
}

}  // namespace paddock::egress
