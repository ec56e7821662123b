#include "egress/gateway/guest.h"

#include "egress/gateway/dns.h"
#include "egress/gateway/intake.h"

namespace paddock::egress {
namespace {

std::shared_ptr<sys::TokenBucket> bandwidth_by(const Settings& settings) {
  const auto rate = static_cast<double>(settings.bytes_per_second);
  return std::make_shared<sys::TokenBucket>(rate, rate);
}

}  // namespace

Guest::Guest(Commons& shared, std::string sandbox_id, const model::NetworkPolicy& policy)
    : commons(shared),
      id(std::move(sandbox_id)),
      judge(policy, commons.settings.profiles, commons.ceiling),
      credentials(policy, id, commons.secrets),
      proxy(policy.proxy),
      audit(id, commons.log_grew),
      bandwidth(bandwidth_by(commons.settings)),
      tasks(commons.loop) {}

void Guest::start(TapSockets sockets) { tasks.spawn(load_and_serve(std::move(sockets))); }

Task<> Guest::load_and_serve(TapSockets sockets) {
  names_file_ = std::move(sockets.names);
  if (::lseek(names_file_.get(), 0, SEEK_END) > 0) {
    ::lseek(names_file_.get(), 0, SEEK_SET);
    co_await commons.files.run([this] { stand_ins_.load(sys::read_all(names_file_.get())); });
  }
  tasks.spawn(accept_connections(*this, sys::Stream(commons.loop, std::move(sockets.tcp))));
  tasks.spawn(serve_dns(*this, sys::Stream(commons.loop, std::move(sockets.dns))));
  tasks.spawn(log_other_udp(*this, sys::Stream(commons.loop, std::move(sockets.other_udp))));
}

void Guest::set_policy(const model::NetworkPolicy& policy) {
  judge = Judge(policy, commons.settings.profiles, commons.ceiling);
  credentials = Credentials(policy, id, commons.secrets);
  if (proxy && policy.proxy ? !proxy->is_same_login(*policy.proxy) : proxy || policy.proxy) ++way;
  proxy = policy.proxy;
  review_flows();
}

void Guest::review_flows() {
  // A flow that is cut may go at once, so each is taken off one list before it is asked.
  decltype(flows_) waiting;
  waiting.swap(flows_);
  while (!waiting.empty()) {
    Flow& flow = waiting.front();
    waiting.pop_front();
    flows_.push_back(flow);
    flow.review();
  }
  upstreams.review();
}

Task<sys::IpAddress> Guest::stand_in_for(std::string name) {
  std::vector<StandIns::Write> writes;
  const sys::IpAddress address = stand_ins_.address_for(name, writes);
  // If the disk is full the address still works, until the gateway restarts.
  const auto store = [&] {
    for (const auto& [offset, bytes] : writes) {
      if (::pwrite(names_file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) < 0) return;
    }
  };
  if (!writes.empty()) co_await commons.files.run(store);
  co_return address;
}

Destination Guest::destination_at(const sys::IpEndpoint& endpoint) const {
  const std::string* name = stand_ins_.name_at(endpoint.address);
  return name != nullptr ? Destination{*name, std::nullopt, endpoint.port}
                         : Destination{"", endpoint.address, endpoint.port};
}

Ruling Guest::rule_on(const Destination& destination, const RequestFacts* request) const {
  if (destination.address && !commons.fence.lets_through({*destination.address, destination.port}))
    return {.reason = model::Reason::private_address};
  Ruling ruling = judge.judge(destination, request);
  // Pass-through was asked for by name, so a secret that came later does not end it.
  if (ruling.allowed && ruling.treatment.tls != Treatment::Tls::check_name &&
      credentials.concern(destination))
    ruling.treatment = ruling.treatment.with({Treatment::Tls::terminate, false});
  return ruling;
}

bool Guest::may_claim(const std::string& name, const Destination& destination) const {
  const Ruling ruling = judge.judge({name, destination.address, destination.port});
  return ruling.allowed && !ruling.depends_on_request;
}

Denial fenced_off(std::string_view what) {
  return {model::Reason::private_address,
          fmt::format("{} is not on the public internet, and egress.allow_private does not grant it", what)};
}

Denial denial_of(const Ruling& ruling, const Destination& destination) {
  if (ruling.reason == model::Reason::private_address) {
    if (destination.name.empty() && StandIns::is_stand_in(*destination.address))
      return {model::Reason::no_rule,
              destination.host() + " stands for no name here: look the name up again"};
    return fenced_off(destination.text());
  }
  const bool is_usual = !destination.name.empty() && (destination.port == 80 || destination.port == 443);
  return Denial::of(ruling, destination.text(), is_usual ? destination.name : destination.text());
}

}  // namespace paddock::egress
