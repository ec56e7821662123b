#include "egress/gateways.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <csignal>

#include <openssl/x509.h>

#include "sys/log.h"
#include "sys/socket.h"
#include "sys/text.h"
#include "sys/token_bucket.h"

namespace paddock::egress {
namespace {

constexpr Duration kSyncPatience = 10s;
constexpr Duration kIdleLife = 10min;
constexpr Duration kLongestRestartDelay = 5s;
// For each tenant, while the store is behind. Beyond it, entries are only counted.
constexpr std::size_t kMaxUnstoredEntries = 50'000;

// A sandbox's last entries come after its end.
constexpr std::size_t kDepartedKept = 4096;
constexpr std::size_t kMaxUndelivered = 256 * kMiB;

bool is_of_usual_size(const model::EgressEntry& entry) {
  std::size_t size = entry.host.size() + entry.message.size();
  for (const auto* text : {&entry.method, &entry.path, &entry.allow}) size += text->value_or("").size();
  std::size_t names = 0;
  for (const std::string& name : entry.secrets) names += name.size() + 32;
  return size <= 2 * kKiB && names <= 12 * kKiB;
}

std::string roots_to_trust(const Settings& settings) {
  std::string pem =
      sys::read_file_if_exists(X509_get_default_cert_dir() + std::string("/ca-certificates.crt"))
          .value_or(sys::read_file_if_exists(X509_get_default_cert_file()).value_or(""));
  for (const std::string& file : settings.trust_ca_files) {
    const std::string text = sys::read_file(file);
    if (text.find("-----BEGIN CERTIFICATE-----") == std::string::npos)
      throw Error(ErrorKind::invalid, "egress.trust_ca_files: {} holds no certificate in PEM form", file);
    pem.append("\n").append(sys::without_byte_order_mark(text));
  }
  return pem;
}

// No Unix sockets, which could reach the host's services, and no listening.
std::vector<jail::Syscall> gateway_syscalls() {
  std::vector<jail::Syscall> calls = jail::allow(
      "accept4 connect getpeername getsockname getsockopt recvfrom recvmsg sendmsg sendto setsockopt "
      "shutdown "
      "timerfd_create timerfd_settime bind");
  for (const int family : {AF_INET, AF_INET6, AF_NETLINK})  // The last is for the host's own addresses.
    calls.push_back({.name = "socket", .mask = UINT32_MAX, .value = static_cast<std::uint64_t>(family)});
  // A pair of streams can never be connected to anything else.
  calls.push_back(
      {.name = "socketpair", .argument = 1, .mask = UINT32_MAX, .value = SOCK_STREAM | SOCK_CLOEXEC});
  calls.push_back({.name = "ioctl", .argument = 1, .mask = UINT32_MAX, .value = FIONBIO});
  calls.push_back({.name = "prctl", .mask = UINT32_MAX, .value = PR_SET_NAME});
  return calls;
}

}  // namespace

struct Gateways::Tenant {
  struct Attached {
    model::NetworkPolicy policy;
    std::shared_ptr<const TapSockets> sockets;
    std::optional<model::EgressEntry> last_refusal{};
  };

  void tell(const ToGateway& message, std::shared_ptr<const TapSockets> sockets = nullptr) {
    if (channel) channel->send(message, std::move(sockets));
    used_at = Clock::now();
  }

  bool has_had(const std::string& id) const {
    return sandboxes.contains(id) || std::ranges::find(departed, id) != departed.end();
  }

  bool is_unused() const {
    return sandboxes.empty() && secrets.empty() && Clock::now() > used_at + kIdleLife;
  }

  Task<> wait_until_unused() const {
    while (!is_unused()) co_await sys::sleep_until(after(kIdleLife));
  }

  std::string name;
  std::map<std::string, Attached> sandboxes;
  std::deque<std::string> departed;
  std::map<std::string, model::SecretValue> secrets;
  Deadline used_at = Clock::now();

  // Set while a process runs.
  std::optional<sys::Process> process;
  std::optional<ControlChannel> channel;
  std::uint64_t asked = 0;
  std::uint64_t confirmed = 0;
  sys::Event confirmation;
};

Gateways::Gateways(Loop& loop, sys::Workers& workers, const Settings& settings,
                   const std::optional<fs::path>& authority_file)
    : loop_(loop),
      workers_(workers),
      authority_(authority_file),
      settings_(sys::make_sealed_file("settings", sys::encode(settings))),
      trust_(sys::make_sealed_file("roots", roots_to_trust(settings))),
      tasks_(loop) {}

Gateways::~Gateways() = default;

Gateways::Tenant& Gateways::tenant_named(const std::string& name) {
  std::shared_ptr<Tenant>& tenant = tenants_[name];
  if (!tenant) {
    tenant = std::make_shared<Tenant>();
    tenant->name = name;
    tasks_.spawn(keep_running(tenant));
  }
  return *tenant;
}

void Gateways::attach(const std::string& tenant, PolicyChange sandbox,
                      std::shared_ptr<const TapSockets> sockets) {
  Tenant& owner = tenant_named(tenant);
  owner.sandboxes[sandbox.sandbox_id] = {sandbox.policy, sockets};
  owner.tell({.attach = std::move(sandbox)}, std::move(sockets));
}

void Gateways::update(const std::string& tenant, PolicyChange sandbox) {
  Tenant& owner = tenant_named(tenant);
  const auto attached = owner.sandboxes.find(sandbox.sandbox_id);
  if (attached == owner.sandboxes.end()) return;
  attached->second.policy = sandbox.policy;
  owner.tell({.update = std::move(sandbox)});
}

void Gateways::detach(const std::string& tenant, const std::string& sandbox_id) {
  const auto owner = tenants_.find(tenant);
  if (owner == tenants_.end() || owner->second->sandboxes.erase(sandbox_id) == 0) return;
  std::deque<std::string>& departed = owner->second->departed;
  if (departed.size() == kDepartedKept) departed.pop_back();
  departed.push_front(sandbox_id);
  owner->second->tell({.detach = sandbox_id});
}

void Gateways::set_secret(const std::string& tenant, SecretChange change) {
  Tenant& owner = tenant_named(tenant);
  owner.secrets.erase(change.id);
  if (change.secret) owner.secrets.emplace(change.id, *change.secret);
  owner.tell({.secret = std::move(change)});
}

Task<> Gateways::sync(std::string tenant) {
  const auto found = tenants_.find(tenant);
  if (found == tenants_.end() || !found->second->channel) co_return;
  const std::shared_ptr<Tenant> owner = found->second;
  const std::uint64_t turn = ++owner->asked;
  owner->tell({.sync = turn});
  for (Deadline deadline = after(kSyncPatience); owner->confirmed < turn;) {
    const bool heard = co_await owner->confirmation.wait(deadline);
    if (heard || owner->confirmed >= turn) continue;
    log::warning("the gateway of tenant {} does not answer", owner->name);
    owner->process->signal(SIGKILL);
    deadline = after(kSyncPatience);
  }
}

Task<> Gateways::sync_all() {
  const auto all = tenants_;
  for (const auto& [name, tenant] : all) co_await sync(name);
}

std::optional<model::EgressEntry> Gateways::last_refusal(const std::string& tenant,
                                                         const std::string& id) const {
  const auto owner = tenants_.find(tenant);
  if (owner == tenants_.end() || !owner->second->sandboxes.contains(id)) return std::nullopt;
  return owner->second->sandboxes.at(id).last_refusal;
}

model::EgressEntries Gateways::take_log() { return std::exchange(log_, {}); }

Task<> Gateways::wait_for_log() {
  while (log_.empty()) co_await log_grew_.wait(kUntilCancelled);
}

sys::Process Gateways::launch(const sys::Fd& control, const sys::Fd& output) const {
  // A copy, as the file may have been replaced by an upgrade, or be closed to the jail's uid.
  const sys::Fd program = sys::make_memory_file("paddock-gateway");
  sys::copy_sparse(sys::open_file("/proc/self/exe", O_RDONLY).get(), program.get());
  sys::seal(program);
  jail::Spec spec{.argv = {fmt::format("/proc/self/fd/{}", int{kProgramFd}), std::string(kGatewayCommand)},
                  .mounts = jail::system_libraries(),
                  .syscalls = gateway_syscalls(),
                  .max_file_size = 8 * kMiB,
                  .max_open_files = UINT32_MAX,
                  .pid_file = "/dev/null",
                  .dies_with_caller = true,
                  .shares_host_network = true};
  for (const char* file : {"/etc/resolv.conf", "/etc/hosts"}) {
    if (fs::exists(file)) spec.mounts.push_back({file, file, jail::Access::read});
  }
  const sys::Fd runnable = sys::open_file(sys::path_of(program), O_RDONLY);
  return jail::launch(spec, output.get(), {control.get(), settings_.get(), trust_.get(), runnable.get()});
}

Task<> Gateways::keep_running(std::shared_ptr<Tenant> tenant) {
  for (Duration delay = 0s; !tenant->is_unused();) {
    const Deadline started = Clock::now();
    try {
      co_await run_once(*tenant);
    } catch (const std::exception& error) {
      log::error("the gateway of tenant {} is down, and its sandboxes have no network: {}", tenant->name,
                 sys::quote(error.what(), 4 * kKiB));
    }
    delay = Clock::now() > started + 2 * kLongestRestartDelay
                ? 0s
                : std::min(2 * delay + 50ms, kLongestRestartDelay);
    co_await sys::sleep_until(after(delay));
  }
  tenants_.erase(tenant->name);
}

Task<> Gateways::run_once(Tenant& tenant) {
  auto ends = sys::make_socket_pair();
  sys::Pipe output = sys::make_pipe();
  sys::set_nonblocking(output.reader.get());
  sys::set_nonblocking(output.writer.get());
  tenant.process.emplace(co_await workers_.run([&] { return launch(ends.second, output.writer); }));
  ends.second = {};
  const std::shared_ptr<void> until_it_ends(nullptr, [&tenant](void*) {
    tenant.process.reset();  // Waits for its end, so its connections are closed.
    tenant.channel.reset();
    tenant.confirmed = tenant.asked;
    tenant.confirmation.notify();
  });
  ControlChannel& channel = tenant.channel.emplace(loop_, std::move(ends.first), false);
  for (const auto& [id, secret] : tenant.secrets) channel.send(ToGateway{.secret = SecretChange{id, secret}});
  for (const auto& [id, attached] : tenant.sandboxes)
    channel.send(ToGateway{.attach = PolicyChange{id, attached.policy}}, attached.sockets);
  try {
    co_await sys::race(sys::race(channel.deliver(), listen(tenant)), tenant.wait_until_unused());
  } catch (const Error& error) {
    std::string last_words(4 * kKiB, '\0');
    last_words.resize(sys::try_read(output.reader.get(), last_words).value_or(0));
    throw Error(ErrorKind::unavailable, "{}", last_words.empty() ? error.what() : sys::trim(last_words));
  }
}

void Gateways::add_to_log(const std::string& tenant, model::EgressEntry entry) {
  std::vector<model::EgressEntry>& pending = log_[tenant];
  entry.count = std::clamp<std::int64_t>(entry.count, 1, INT32_MAX);
  if (pending.size() < kMaxUnstoredEntries) {
    pending.push_back(std::move(entry));
  } else if (pending.size() == kMaxUnstoredEntries) {
    pending.push_back({.at = entry.at,
                       .sandbox_id = entry.sandbox_id,
                       .verdict = model::Verdict::dropped,
                       .reason = model::Reason::limit,
                       .message = "the database is behind, for any of the tenant's sandboxes",
                       .count = entry.count});
  } else {
    pending.back().count += entry.count;
  }
  log_grew_.notify();
}

// A gateway reads hostile bytes, so it is believed about its own sandboxes only, and within bounds.
Task<> Gateways::listen(Tenant& tenant) {
  for (sys::TokenBucket signatures(1000, 2000);; co_await sys::yield()) {
    auto message = sys::decode<FromGateway>(co_await tenant.channel->receive());
    for (model::EgressEntry& entry : message.log) {
      if (!tenant.has_had(entry.sandbox_id) || !is_of_usual_size(entry))
        throw Error(ErrorKind::protocol, "it sent a log entry that it cannot have made");
      const bool is_refusal = entry.verdict == model::Verdict::deny || entry.verdict == model::Verdict::error;
      if (is_refusal && tenant.sandboxes.contains(entry.sandbox_id))
        tenant.sandboxes.at(entry.sandbox_id).last_refusal = entry;
      add_to_log(tenant.name, std::move(entry));
    }
    if (const auto& request = message.sign) {
      if (tenant.channel->backlog() > kMaxUndelivered) throw Error(ErrorKind::protocol, "it does not read");
      while (!signatures.try_take()) co_await sys::sleep_until(after(1ms));
      tenant.channel->send(
          ToGateway{.certificate = Signing{request->host, authority_.sign(request->host, request->pem)}});
    }
    if (message.synced) {
      tenant.confirmed = std::min(*message.synced, tenant.asked);
      tenant.confirmation.notify();
    }
  }
}

}  // namespace paddock::egress
