#include "egress/gateway/intake.h"

#include "egress/gateway/dns.h"
#include "egress/gateway/exchange.h"
#include "egress/gateway/tunnel.h"
#include "http/relay/opening.h"
#include "sys/socket.h"

namespace paddock::egress {
namespace {

using OpeningKind = http::Opening::Kind;
using TlsTreatment = Treatment::Tls;

constexpr Duration kOpeningPatience = 30s;
// How long a client that is refused anyway gets to show what language to refuse it in.
constexpr Duration kRefusalPatience = 1s;
// For text that may yet turn out to be HTTP, where it would only have been screened.
constexpr Duration kScreeningPatience = 250ms;
constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n";

// A connection whose requests are judged.
class Conversation final : public Flow {
 public:
  Conversation(std::shared_ptr<Guest> guest, std::shared_ptr<Route> route, std::shared_ptr<void> place)
      : guest_(std::move(guest)), route_(std::move(route)), place_(std::move(place)) {
    guest_->add(*this);
  }

  void review() override {
    const auto open = connection.lock();
    if (!open || guest_->rule_on(route_->destination).allowed) return;
    open->cut();
    guest_->audit.denied({.host = route_->host, .port = route_->destination.port}, changed_policy());
  }

  std::weak_ptr<http::Connection> connection;

 private:
  std::shared_ptr<Guest> guest_;
  std::shared_ptr<Route> route_;
  std::shared_ptr<void> place_;
};

class Intake {
 public:
  Intake(Guest& guest, sys::Fd fd, const sys::IpEndpoint& dialed, std::shared_ptr<void> place)
      : guest_(guest),
        socket_(std::make_unique<http::Socket>(guest.commons.reactor, std::move(fd))),
        place_(std::move(place)),
        destination_(guest.destination_at(dialed)),
        host_(destination_.host()) {
    socket_->throttle(guest.bandwidth);
  }

  Task<> run() {
    if (destination_.port == 53) co_return co_await serve_dns_over_tcp(guest_, *socket_);
    const Ruling ruling = guest_.rule_on(destination_);
    treatment_ = ruling.treatment;
    if (!ruling.allowed) {
      guest_.audit.denied(attempt(), denial_of(ruling, destination_));
      co_return co_await explain(denial_of(ruling, destination_));
    }
    if (treatment_.is_relay()) co_return co_await relay();

    if (treatment_.only_web || is_web_port()) {
      co_await read_opening(after(kOpeningPatience));
    } else {
      co_await sys::race(read_opening(after(24h)), wait_for_greeting());
    }
    if (server_spoke_ || (!outward_.socket && !outward_.denial.message.empty())) co_return co_await relay();
    if (opening_.kind == OpeningKind::incomplete && socket_->arrived().empty() && socket_->input_ended() &&
        !outward_.socket)
      co_return;
    if (opening_.kind == OpeningKind::http) co_return converse();
    if (const auto denial = object_to_opening()) co_return co_await refuse(*denial);
    if (opening_.kind != OpeningKind::tls || treatment_.tls != TlsTreatment::terminate)
      co_return co_await relay();
    co_await terminate_tls();
  }

 private:
  Attempt attempt() const {
    const bool is_tls = opening_.kind == OpeningKind::tls || opening_.kind == OpeningKind::malformed_tls;
    return {.traffic = is_tls ? model::Traffic::tls : model::Traffic::tcp,
            .host = host_,
            .port = destination_.port};
  }

  Task<> read_opening(Deadline deadline) {
    for (std::size_t reads = 0; opening_.kind == OpeningKind::incomplete; ++reads) {
      // Each look is at all that has come, so a hello that trickles in is looked at less often.
      if (reads > 16) co_await sys::sleep_until(std::min(deadline, after(20ms)));
      const bool grew = co_await socket_->wait_for_input(deadline);
      if (!grew) co_return;
      opening_ = http::Opening::of(socket_->arrived());
      deadline = std::min(deadline, after(only_screens_text() ? kScreeningPatience : kOpeningPatience));
    }
  }

  bool is_web_port() const { return destination_.port == 80 || destination_.port == 443; }

  bool only_screens_text() const {
    return treatment_.tls == TlsTreatment::screen && !is_web_port() && socket_->arrived()[0] >= ' ';
  }

  // In ssh, SMTP and MySQL the server speaks first, which of web servers only HTTP/2 does.
  Task<> wait_for_greeting() {
    outward_ = co_await dial(guest_, destination_, check_);
    if (!outward_.socket) co_return;
    co_await outward_.socket->wait_for_input(kUntilCancelled);
    const std::string_view greeting = outward_.socket->arrived();
    const bool is_settings_frame = greeting.size() > 3 && greeting[0] == 0 && greeting[3] == 4;
    if (is_settings_frame) co_await sys::sleep_until(kUntilCancelled);
    server_spoke_ = !greeting.empty();
    if (!server_spoke_)
      outward_ = {.denial = Denial::failure(destination_.text() + " closed the connection")};
  }

  std::optional<Denial> object_to_opening() {
    const bool screens = treatment_.tls == TlsTreatment::screen;
    const std::string raw_rule = "tcp://" + destination_.text();
    if (opening_.kind == OpeningKind::malformed_tls)
      return Denial{model::Reason::malformed, "its TLS hello is malformed"};
    if (opening_.kind != OpeningKind::tls) {
      // Otherwise a guest could wait this out, and then say anything.
      const bool may_be_unclear = socket_->arrived().empty() ? socket_->input_ended() : only_screens_text();
      if (!treatment_.only_web && (opening_.kind == OpeningKind::other || may_be_unclear))
        return std::nullopt;
      return Denial{model::Reason::wrong_protocol, "it is neither HTTP nor TLS", raw_rule};
    }
    if (opening_.hides_name && treatment_.tls == TlsTreatment::check_name)
      return Denial{model::Reason::name_mismatch,
                    "an encrypted hello hides the name that is to be passed through"};
    const auto claimed = model::parse_host_name(opening_.server_name.value_or(""));
    if (claimed == destination_.name || (!claimed && (screens || destination_.name.empty())))
      return std::nullopt;
    if (claimed && screens && guest_.may_claim(*claimed, destination_)) {
      claimed_name_ = *claimed;
      return std::nullopt;
    }
    return Denial{model::Reason::name_mismatch,
                  opening_.server_name ? fmt::format("the connection is to {}, and its TLS names {}", host_,
                                                     *opening_.server_name)
                                       : "its TLS does not name " + host_};
  }

  Task<> terminate_tls() {
    if (!guest_.commons.certificates.has(host_) && !guest_.new_certificates.try_take()) {
      const Denial denial{model::Reason::limit, "too many new names"};
      co_return co_await refuse(denial);
    }
    try {
      const Deadline deadline = after(kOpeningPatience);
      http::TlsSession session = co_await guest_.commons.certificates.accept_as(host_, deadline);
      co_await socket_->secure(std::move(session), deadline);
      converse();
    } catch (const Error& error) {
      guest_.audit.denied(
          attempt(), {model::Reason::wrong_protocol,
                      fmt::format("the program did not take the gateway's certificate ({})", error.what()),
                      "passthrough://" + destination_.text()});
    }
  }

  void converse() {
    const bool secure = socket_->is_secure();
    const bool http2 = secure ? socket_->chose_http2() : socket_->arrived().starts_with(kHttp2Preface);
    const auto route = std::make_shared<Route>(destination_, secure, http2);
    route->spare = std::move(outward_);
    const auto guest = guest_.shared_from_this();
    const auto conversation = std::make_shared<Conversation>(guest, route, std::move(place_));
    http::Connection::Options options{
        .accept = [guest, route](http::Leg& leg) { return begin_exchange(guest, route, leg); },
        .backlog = guest->backlog,
        .keepsake = conversation};
    const auto start = http2 ? http::Connection::start_http2 : http::Connection::start_http1;
    conversation->connection = start(std::move(socket_), std::move(options));
    conversation->review();  // The policy may have changed during the handshake.
  }

  Task<> relay() {
    if (!outward_.socket && outward_.denial.message.empty())
      outward_ = co_await dial(guest_, destination_, check_);
    if (!outward_.socket) co_return co_await refuse(outward_.denial);
    if (outward_.way != guest_.way) co_return co_await refuse(changed_policy());
    const Passage passage{
        {destination_.name, outward_.address, destination_.port}, treatment_, claimed_name_};
    if (const auto denial = object_to(guest_, passage)) co_return co_await refuse(*denial);
    guest_.audit.allowed(attempt(), guest_.rule_on(passage.destination).rule);
    start_tunnel(guest_.shared_from_this(), passage, std::move(socket_), std::move(outward_),
                 std::move(place_));
  }

  Task<> refuse(Denial denial) {
    guest_.audit.denied(attempt(), denial);
    outward_ = {};
    co_await explain(std::move(denial));
  }

  // In the client's own protocol, if that is known.
  Task<> explain(Denial denial) {
    const Duration patience = is_web_port() ? 5 * kRefusalPatience : kRefusalPatience;
    if (socket_->arrived().empty()) co_await read_opening(after(patience));
    if (opening_.kind == OpeningKind::http) {
      const std::string body = explanation_of(denial);
      socket_->write(
          fmt::format("HTTP/1.1 {} \r\nContent-Type: text/plain\r\nContent-Length: {}\r\n{}: {}\r\n"
                      "Connection: close\r\n\r\n{}",
                      status_of(denial), body.size(), kReasonHeader, sys::name_of(denial.reason), body));
    } else if (attempt().traffic == model::Traffic::tls && denial.reason != model::Reason::upstream) {
      socket_->write(http::kAccessDeniedAlert);
    } else {
      co_return socket_->abandon();
    }
    socket_->end_output();
    // Closing with unread input would reset the connection, and the client might lose the answer.
    const Deadline deadline = after(kRefusalPatience);
    for (bool grew = true; grew && Clock::now() < deadline; co_await sys::yield()) {
      socket_->skip(socket_->arrived().size());
      grew = co_await socket_->wait_for_input(deadline);
    }
  }

  Guest& guest_;
  std::unique_ptr<http::Socket> socket_;
  std::shared_ptr<void> place_;
  Destination destination_;
  std::string host_;
  Treatment treatment_;
  http::Opening opening_;
  std::string claimed_name_;
  Dialed outward_;
  bool server_spoke_ = false;
  const AddressCheck check_ = [this](const Destination& resolved) {
    return object_to(guest_, {resolved, treatment_, claimed_name_});
  };
};

Task<> take_in(Guest& guest, sys::Fd fd, sys::IpEndpoint dialed, std::shared_ptr<void> place) {
  Intake intake(guest, std::move(fd), dialed, std::move(place));
  co_await intake.run();
}

}  // namespace

Task<> accept_connections(Guest& guest, sys::Stream listener) {
  for (;; co_await sys::yield()) {
    try {
      sys::Fd fd = co_await sys::accept(listener);
      // With tproxy, the socket's own address is the one that the guest asked for.
      const sys::IpEndpoint dialed = sys::IpEndpoint::local_end_of(fd.get()).value_or(sys::IpEndpoint{});
      if (auto place = guest.connections.try_take(guest.commons.settings.max_connections)) {
        guest.tasks.spawn(take_in(guest, std::move(fd), dialed, std::move(place)));
      } else {
        sys::set_option(fd.get(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
        guest.audit.denied({.host = guest.destination_at(dialed).host(), .port = dialed.port},
                           {model::Reason::limit, "the sandbox has too many connections open"});
      }
      continue;
    } catch (const Error& error) {
      guest.audit.denied({}, {model::Reason::limit, error.what()});
    }
    co_await sys::sleep_until(after(100ms));  // Meanwhile they wait in the kernel's queue.
  }
}

}  // namespace paddock::egress
