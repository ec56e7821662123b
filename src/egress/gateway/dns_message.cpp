#include "egress/gateway/dns_message.h"

#include <arpa/inet.h>

#include <algorithm>

// clang-format off
#include <stdbool.h>  // NOLINT(modernize-deprecated-headers): without it, ldns defines a `bool` of its own.
#include <ldns/ldns.h>
// clang-format on

namespace paddock::egress {
namespace {

using Packet = std::shared_ptr<ldns_pkt>;

constexpr std::size_t kMaxQueryBytes = 1232;
constexpr std::uint32_t kAnswerSeconds = 60;
constexpr char kOtherError = 0;
constexpr char kBlockedError = 15;

Packet parse_packet(std::string_view bytes) {
  ldns_pkt* packet = nullptr;
  if (ldns_wire2pkt(&packet, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()) !=
      LDNS_STATUS_OK)
    return nullptr;
  return {packet, ldns_pkt_free};
}

const ldns_rr* question_of(const Packet& query) { return ldns_rr_list_rr(ldns_pkt_question(query.get()), 0); }

Packet begin_reply(const Packet& query, ldns_pkt_rcode code) {
  Packet reply(ldns_pkt_new(), ldns_pkt_free);
  if (!reply) throw std::bad_alloc();
  ldns_pkt_set_id(reply.get(), ldns_pkt_id(query.get()));
  ldns_pkt_set_qr(reply.get(), true);
  ldns_pkt_set_rd(reply.get(), ldns_pkt_rd(query.get()));
  ldns_pkt_set_ra(reply.get(), true);
  ldns_pkt_set_rcode(reply.get(), code);
  if (const ldns_rr* question = question_of(query))
    ldns_pkt_push_rr(reply.get(), LDNS_SECTION_QUESTION, ldns_rr_clone(question));
  if (ldns_pkt_edns(query.get())) ldns_pkt_set_edns_udp_size(reply.get(), kMaxQueryBytes);
  return reply;
}

std::string bytes_of(const Packet& reply) {
  std::uint8_t* bytes = nullptr;
  std::size_t size = 0;
  if (ldns_pkt2wire(&bytes, reply.get(), &size) != LDNS_STATUS_OK) return "";
  const std::unique_ptr<std::uint8_t, void (*)(void*)> owner(bytes, std::free);
  return {bytes, bytes + size};
}

std::string error_reply(const Packet& query, ldns_pkt_rcode code, char extended_code, std::string_view why) {
  const Packet reply = begin_reply(query, code);
  why = why.substr(0, 200);
  std::string option{0, LDNS_EDNS_EDE, 0, static_cast<char>(why.size() + 2), 0, extended_code};
  option.append(why);
  if (ldns_pkt_edns(query.get()))
    ldns_pkt_set_edns_data(reply.get(),
                           ldns_rdf_new_frm_data(LDNS_RDF_TYPE_UNKNOWN, option.size(), option.data()));
  return bytes_of(reply);
}

// Under the name that was asked for, whatever aliases led to it.
void add_answer(const Packet& reply, const Packet& query, ldns_rr* record) {
  ldns_rdf_deep_free(ldns_rr_owner(record));
  ldns_rr_set_owner(record, ldns_rdf_clone(ldns_rr_owner(question_of(query))));
  ldns_rr_set_question(record, false);
  ldns_rr_set_ttl(record, kAnswerSeconds);
  ldns_pkt_push_rr(reply.get(), LDNS_SECTION_ANSWER, record);
}

}  // namespace

std::optional<DnsQuery> DnsQuery::parse(std::string_view bytes) {
  DnsQuery query;
  if (bytes.size() <= kMaxQueryBytes) query.packet_ = parse_packet(bytes);
  if (!query.packet_ || ldns_pkt_qr(query.packet_.get())) return std::nullopt;
  const ldns_rr* question = question_of(query.packet_);
  if (question == nullptr) return query;
  const std::unique_ptr<char, void (*)(void*)> name(ldns_rdf2str(ldns_rr_owner(question)), std::free);
  query.name_ = name ? name.get() : "";
  query.type_ = ldns_rr_get_type(question);
  query.is_plain_ = ldns_pkt_get_opcode(query.packet_.get()) == LDNS_PACKET_QUERY &&
                    ldns_pkt_qdcount(query.packet_.get()) == 1 &&
                    ldns_rr_get_class(question) == LDNS_RR_CLASS_IN;
  return query;
}

std::size_t DnsQuery::room() const {
  return std::clamp<std::size_t>(ldns_pkt_edns_udp_size(packet_.get()), 512, kMaxQueryBytes);
}

std::string DnsQuery::empty_reply() const { return bytes_of(begin_reply(packet_, LDNS_RCODE_NOERROR)); }

std::string DnsQuery::reply_with(const sys::IpAddress& address) const {
  const Packet reply = begin_reply(packet_, LDNS_RCODE_NOERROR);
  const std::uint32_t value = htonl(address.v4());
  ldns_rr* record = ldns_rr_clone(question_of(packet_));
  ldns_rr_push_rdf(record, ldns_rdf_new_frm_data(LDNS_RDF_TYPE_A, sizeof value, &value));
  add_answer(reply, packet_, record);
  return bytes_of(reply);
}

std::string DnsQuery::reply_from(std::string_view message, std::size_t limit) const {
  Packet reply = begin_reply(packet_, LDNS_RCODE_NOERROR);
  const Packet found = parse_packet(message);
  for (std::size_t i = 0; found && i < ldns_pkt_ancount(found.get()); ++i) {
    const ldns_rr* record = ldns_rr_list_rr(ldns_pkt_answer(found.get()), i);
    if (record != nullptr && ldns_rr_get_type(record) == type_)
      add_answer(reply, packet_, ldns_rr_clone(record));
  }
  if (std::string bytes = bytes_of(reply); bytes.size() <= limit) return bytes;
  reply = begin_reply(packet_, LDNS_RCODE_NOERROR);
  ldns_pkt_set_tc(reply.get(), true);
  return bytes_of(reply);
}

std::string DnsQuery::no_such_name(std::string_view why) const {
  return error_reply(packet_, LDNS_RCODE_NXDOMAIN, kBlockedError, why);
}

std::string DnsQuery::failure(std::string_view why) const {
  return error_reply(packet_, LDNS_RCODE_SERVFAIL, kOtherError, why);
}

}  // namespace paddock::egress
