#include "egress/gateway/exchange.h"

#include "egress/gateway/masking.h"
#include "egress/gateway/tunnel.h"

namespace paddock::egress {
namespace {

// A body that must be hashed for its signature is held whole.
constexpr std::size_t kMaxHeldBody = 16 * kMiB;
constexpr std::size_t kMaxHeldBodies = 16;
constexpr std::size_t kSmallBody = 128 * kKiB;
constexpr int kMaxInterimResponses = 16;

class Exchange final : public http::Leg::Listener,
                       public Flow,
                       public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(std::shared_ptr<Guest> guest, std::shared_ptr<Route> route, http::Leg& inward)
      : guest_(std::move(guest)), route_(std::move(route)), inward_(&inward) {}

  void on_head(http::Leg& leg, http::Head head) override {
    if (&leg != inward_) return on_response(std::move(head));
    request_ = std::move(head);
    facts_ = facts_of(request_);
    if (!admit()) return;
    guest_->add(*this);
    awaits_body_ = request_.has_body &&
                   guest_->credentials.need_body(request_, route_->destination, route_->secure, facts_);
    if (!awaits_body_) return find_upstream();
    if (request_.headers.lists("expect", "100-continue")) inward_->send_head({.status = 100});
    request_.headers.remove("expect");
  }

  void on_body(http::Leg& leg, std::string_view data) override {
    if (&leg != inward_) return on_response_body(data);
    if (outward_ != nullptr) return pass(*inward_, *outward_, data);
    early_body_.append(data);
    if (!awaits_body_) return inward_->set_paused(true);
    if (early_body_.size() > kSmallBody && !held_body_)
      held_body_ = guest_->held_bodies.try_take(kMaxHeldBodies);
    if (early_body_.size() > (held_body_ ? kMaxHeldBody : kSmallBody))
      refuse({model::Reason::limit, "its body is too large to sign: send x-amz-content-sha256 with it"});
  }

  void on_end(http::Leg& leg, http::Headers trailers) override {
    if (&leg != inward_) return on_response_end(std::move(trailers));
    request_ended_ = true;
    request_trailers_ = std::move(trailers);
    remove_credentials(request_trailers_);
    if (outward_ != nullptr) outward_->send_end(request_trailers_);
    if (std::exchange(awaits_body_, false)) find_upstream();
    if (response_ended_) finish();
  }

  void on_abort(http::Leg& leg, const http::Abort& abort) override {
    if (&leg == inward_) {
      if (abort.kind == http::Abort::Kind::malformed) return refuse(malformed(abort.why));
      inward_ = nullptr;
      cut();
      return;
    }
    outward_ = nullptr;
    if (response_ended_) return finish();
    if (abort.kind == http::Abort::Kind::stale && is_repeatable() && !std::exchange(repeated_, true))
      return dial_out();
    refuse(
        Denial::failure(fmt::format("{} gave no whole answer: {}", route_->destination.text(), abort.why)));
  }

  void on_drained(http::Leg& leg) override {
    if (http::Leg* source = &leg == inward_ ? outward_ : inward_) source->set_paused(false);
  }

  void review() override {
    const auto self = shared_from_this();
    Destination destination = route_->destination;
    if (outward_ != nullptr) destination.address = upstream_.address;
    const bool has_credentials =
        guest_->credentials.still_give(secrets_, route_->destination, route_->secure, facts_);
    const bool is_on_its_way = outward_ == nullptr || upstream_.way == guest_->way;
    if (!object_to_address(destination) && has_credentials && is_on_its_way) return renew_needles();
    guest_->audit.denied(attempt(), changed_policy());
    cut();
  }

 private:
  Attempt attempt() const {
    return {model::Traffic::http, route_->host, route_->destination.port, request_.method, request_.target};
  }

  // A long answer may come to hold a secret or a token that is newer than its request.
  void renew_needles() {
    if (first_needles_.empty()) return;
    needles_ = first_needles_;
    for (auto& forms : guest_->credentials.needles_for(route_->destination)) {
      if (std::ranges::find(needles_, forms) == needles_.end()) needles_.push_back(std::move(forms));
    }
    if (screen_) screen_->look_for(needles_);
  }

  static Denial malformed(std::string_view why) {
    return {model::Reason::malformed, fmt::format("the request is not sound HTTP: {}", why)};
  }

  bool is_repeatable() const {
    const std::string& method = request_.method;
    return !request_.has_body && !responding_ && (method == "GET" || method == "HEAD" || method == "OPTIONS");
  }

  bool admit() {
    const Destination& destination = route_->destination;
    const auto named = RequestHost::parse(request_.authority);
    place_ = guest_->requests.try_take(guest_->commons.settings.max_connections);
    if (!place_) {
      refuse({model::Reason::limit, "the sandbox has too many requests open"});
    } else if (guest_->backlog->is_large()) {
      refuse({model::Reason::limit, "the sandbox has too many answers that it does not read"});
    } else if (request_.method == "CONNECT") {
      refuse({model::Reason::wrong_protocol, "CONNECT is not served: connect to the host itself"});
    } else if (!request_.target.starts_with('/') &&
               (request_.target != "*" || request_.method != "OPTIONS")) {
      refuse(malformed("its target is not a path"));  // To an HTTP/1.1 server, a URL there would be the host.
    } else if (!named) {
      refuse(malformed("its Host is not a host"));
    } else if (named->host == route_->host && named->port.value_or(destination.port) == destination.port) {
      // The server gets the name that was judged, in the spelling that was judged.
      if (!named->is_address) request_.authority = named->port ? destination.text() : named->host;
    } else if (guest_->rule_on(destination).treatment.tls <= Treatment::Tls::screen &&
               (named->is_address || guest_->may_claim(named->host, destination))) {
      claimed_name_ = named->is_address ? "" : named->host;
    } else {
      const Denial denial{model::Reason::name_mismatch,
                          fmt::format("the connection is to {}, and the request is for {}",
                                      destination.text(), request_.authority)};
      // A browser shares one connection among hosts, and on 421 it makes another.
      const bool allowed_elsewhere = !named->is_address && guest_->judge.lookup(named->host).allowed;
      refuse(denial, allowed_elsewhere ? 421 : 403);
    }
    if (inward_ == nullptr) return false;
    const std::optional<Denial> denial = object_to_address(destination);
    if (denial) refuse(*denial);
    return !denial;
  }

  std::optional<Denial> object_to_address(const Destination& destination) {
    const Ruling ruling = guest_->rule_on(destination, &facts_);
    if (!claimed_name_.empty() &&
        (ruling.treatment.tls > Treatment::Tls::screen || !guest_->may_claim(claimed_name_, destination)))
      return Denial{model::Reason::name_mismatch, "the request is for " + claimed_name_};
    rule_ = ruling.rule;
    if (ruling.allowed) return std::nullopt;
    if (!ruling.depends_on_request || ruling.reason == model::Reason::ceiling)
      return denial_of(ruling, destination);
    const Denial of_host = denial_of({}, destination);
    if (!facts_.method || !facts_.path)
      return Denial::of(ruling, "a request whose method or path servers read in different ways",
                        of_host.allow);
    const std::string_view path = std::string_view(request_.target).substr(0, request_.target.find('?'));
    return Denial::of(ruling, "this method and path on " + destination.text(),
                      fmt::format("{} {}{}", request_.method, of_host.allow,
                                  path.find('*') == std::string_view::npos ? path : ""));
  }

  AddressCheck address_check() {
    return [this](const Destination& resolved) -> std::optional<Denial> {
      if (inward_ == nullptr) return Denial::failure("the guest has left");
      return object_to_address(resolved);
    };
  }

  void find_upstream() {
    // A client takes the risk of a stale connection only with one that it has kept itself.
    const bool recent = !std::exchange(route_->has_had_request, true) && !is_repeatable();
    auto found =
        route_->spare.socket ? std::nullopt : guest_->upstreams.take(*route_, recent, address_check());
    if (found) return forward(std::move(*found));
    dial_out();
  }

  void dial_out() { guest_->tasks.spawn(connect_and_forward(shared_from_this())); }

  static Task<> connect_and_forward(std::shared_ptr<Exchange> self) {
    const AddressCheck check = self->address_check();
    Upstreams::Connected connected = co_await self->guest_->upstreams.connect(*self->route_, check);
    if (!connected.upstream) co_return self->refuse(connected.denial);
    Destination resolved = self->route_->destination;
    resolved.address = connected.upstream->address;
    if (const auto denial =
            connected.upstream->way == self->guest_->way ? check(resolved) : changed_policy()) {
      self->guest_->upstreams.give_back(*self->route_, std::move(*connected.upstream));
      self->guest_->upstreams.review();
      co_return self->refuse(*denial);
    }
    self->forward(std::move(*connected.upstream));
  }

  // Credentials go in last, so a request that has waited never has an old one.
  void forward(Upstream upstream) {
    const std::shared_ptr<http::Connection> connection = upstream.connection.lock();
    if (!connection || !connection->can_open())
      return refuse(Denial::failure(route_->destination.text() + " closed the connection"));
    std::optional<http::Head> with_credentials;
    needles_ = first_needles_ = guest_->credentials.needles_for(route_->destination);
    if (!needles_.empty() || guest_->credentials.concern(route_->destination)) {
      Credentials::Outcome outcome = guest_->credentials.apply(
          with_credentials.emplace(request_), early_body_, route_->destination, route_->secure, facts_);
      if (outcome.denial) {
        guest_->upstreams.give_back(*route_, std::move(upstream));
        refuse(*outcome.denial);
        return;
      }
      secrets_ = std::move(outcome.secrets);
      if (!needles_.empty()) Screen::prepare(*with_credentials);
    }
    if (!repeated_) guest_->audit.allowed(attempt(), rule_, secrets_);
    upstream_ = std::move(upstream);
    outward_ = &connection->open(shared_from_this());
    outward_->send_head(with_credentials ? *with_credentials : request_);
    inward_->set_paused(false);
    if (!early_body_.empty()) pass(*inward_, *outward_, std::exchange(early_body_, {}));
    if (request_ended_) outward_->send_end(request_trailers_);
  }

  static void pass(http::Leg& from, http::Leg& to, std::string_view data) {
    to.send_body(data);
    if (to.congested()) from.set_paused(true);
  }

  void on_response(http::Head head) {
    const bool is_final = head.status >= 200 || head.websocket;
    if (!is_final && ++interim_responses_ > kMaxInterimResponses)
      return refuse(Denial::failure("the answer never begins"));
    if (!needles_.empty()) {
      screen_ = std::make_unique<Screen>(needles_, head);
      if (!screen_->can_read())
        return refuse(
            {model::Reason::credential, "the answer is compressed in a way that could hide a secret"});
    }
    responding_ = is_final;
    if (head.websocket) request_ended_ = false;
    inward_->send_head(head);
  }

  void on_response_body(std::string_view data) {
    if (!screen_) return pass(*outward_, *inward_, data);
    const std::optional<std::string> screened = screen_->feed(data);
    if (!screened)
      return refuse({model::Reason::credential, "a compressed answer holds a secret, or cannot be read"});
    pass(*outward_, *inward_, *screened);
  }

  void on_response_end(http::Headers trailers) {
    if (screen_) inward_->send_body(screen_->finish(trailers));
    inward_->send_end(trailers);
    response_ended_ = true;
    // A server may answer first and read afterwards, so an unfinished request goes on until either end stops.
    if (request_ended_) finish();
  }

  void finish() {
    if (http::Leg* outward = std::exchange(outward_, nullptr)) {
      outward->release();
      guest_->upstreams.give_back(*route_, std::move(upstream_));
    }
    if (http::Leg* inward = std::exchange(inward_, nullptr)) inward->release();
    unlink();
  }

  void cut() {
    if (http::Leg* outward = std::exchange(outward_, nullptr)) outward->cut();
    if (http::Leg* inward = std::exchange(inward_, nullptr)) inward->cut();
    unlink();
  }

  void refuse(const Denial& denial, int status = 0) {
    if (inward_ == nullptr) return;
    guest_->audit.denied(attempt(), denial);
    if (http::Leg* outward = std::exchange(outward_, nullptr)) outward->cut();
    if (!responding_) {
      const std::string body = explanation_of(denial);
      http::Head head{
          .status = status != 0 ? status : status_of(denial), .length = body.size(), .has_body = true};
      head.headers.add("Content-Type", "text/plain");
      head.headers.add(kReasonHeader, std::string(sys::name_of(denial.reason)));
      inward_->send_head(head);
      inward_->send_body(body);
      inward_->send_end({});
    }
    finish();
  }

  std::shared_ptr<Guest> guest_;
  std::shared_ptr<Route> route_;
  std::shared_ptr<void> place_;
  std::shared_ptr<void> held_body_;
  http::Leg* inward_;
  http::Leg* outward_ = nullptr;
  Upstream upstream_;

  http::Head request_;
  RequestFacts facts_;
  std::string claimed_name_;
  std::string_view rule_;   // Good from one judgment until the next wait.
  std::string early_body_;  // What came before there was a connection for it.
  http::Headers request_trailers_;
  std::vector<std::string> secrets_;
  Needles first_needles_;
  Needles needles_;
  std::unique_ptr<Screen> screen_;
  int interim_responses_ = 0;
  bool awaits_body_ = false;
  bool request_ended_ = false;
  bool responding_ = false;
  bool response_ended_ = false;
  bool repeated_ = false;
};

}  // namespace

std::shared_ptr<http::Leg::Listener> begin_exchange(std::shared_ptr<Guest> guest,
                                                    std::shared_ptr<Route> route, http::Leg& inward) {
  return std::make_shared<Exchange>(std::move(guest), std::move(route), inward);
}

}  // namespace paddock::egress
