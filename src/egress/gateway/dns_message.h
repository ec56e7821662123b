#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "sys/ip.h"

struct ldns_struct_pkt;

namespace paddock::egress {

// A guest's DNS query, and the replies to it.
class DnsQuery {
 public:
  static constexpr int kA = 1;
  static constexpr int kMx = 15;
  static constexpr int kTxt = 16;
  static constexpr int kAaaa = 28;
  static constexpr int kSrv = 33;

  // Empty for a reply, and for what is not DNS. Neither gets an answer.
  static std::optional<DnsQuery> parse(std::string_view bytes);

  // Whether it is one question about the internet.
  bool is_plain() const { return is_plain_; }
  // With escapes for any odd byte.
  const std::string& name() const { return name_; }
  int type() const { return type_; }
  // What the guest takes in one datagram.
  std::size_t room() const;

  std::string empty_reply() const;
  std::string reply_with(const sys::IpAddress& address) const;
  // Takes the records of the type that was asked for from a resolver's reply.
  std::string reply_from(std::string_view message, std::size_t limit) const;
  // These carry `why` as an extended error, which `dig` shows.
  std::string no_such_name(std::string_view why) const;
  std::string failure(std::string_view why) const;

 private:
  std::shared_ptr<ldns_struct_pkt> packet_;
  std::string name_;
  int type_ = 0;
  bool is_plain_ = false;
};

}  // namespace paddock::egress
