#include <zlib.h>

#include "control/vault.h"
#include "egress/gateway/judge.h"
#include "egress/gateway/masking.h"
#include "egress/gateway/stand_ins.h"
#include "http/relay/opening.h"
#include "support.h"
#include "sys/crypto.h"

namespace paddock::test {
namespace {

using egress::Destination;
using model::Action;
using Tls = egress::Treatment::Tls;

egress::Ruling judged(std::vector<model::Rule> rules, const Destination& destination,
                      const egress::Settings& settings = {}, const egress::RequestFacts* request = nullptr) {
  const egress::RuleList ceiling = egress::RuleList::ceiling_of(settings);
  egress::Ruling ruling = egress::Judge({.rules = std::move(rules)}, {}, ceiling).judge(destination, request);
  ruling.rule = {};
  return ruling;
}

TEST(Judge, TheFirstRuleDecidesSoEitherSideCanWin) {
  const Destination named{"a.test", sys::IpAddress::parse("11.0.0.1"), 443};
  EXPECT_FALSE(judged({}, named).allowed);
  EXPECT_FALSE(judged({{Action::deny, "11.0.0.0/8"}, {Action::allow, "a.test"}}, named).allowed);
  EXPECT_TRUE(judged({{Action::allow, "a.test"}, {Action::deny, "0.0.0.0/0"}}, named).allowed);
  // Denying all of IPv4 leaves neither lookups nor IPv6 open.
  const std::vector<model::Rule> shut{{Action::deny, "0.0.0.0/0"}, {Action::allow, "*"}};
  EXPECT_FALSE(judged(shut, {"a.test", std::nullopt, 443}).allowed);
  EXPECT_FALSE(judged(shut, {"", sys::IpAddress::parse("2600::1"), 443}).allowed);
}

TEST(Judge, TerminatesForNamesAndRelaysForThePublicInternet) {
  const auto tls_under = [](std::vector<model::Rule> rules, const egress::Settings& settings = {}) {
    return judged(std::move(rules), {"a.test", std::nullopt, 443}, settings).treatment.tls;
  };
  EXPECT_EQ(tls_under({{Action::allow, "a.test"}}), Tls::terminate);
  EXPECT_EQ(tls_under({{Action::allow, "passthrough://a.test"}}), Tls::check_name);
  EXPECT_EQ(tls_under({{Action::allow, "*"}}), Tls::relay);
  EXPECT_EQ(tls_under({{Action::deny, "POST b.test"}, {Action::allow, "*"}}), Tls::screen);
  EXPECT_EQ(tls_under({{Action::deny, "POST a.test"}, {Action::allow, "*"}}), Tls::terminate);
  EXPECT_EQ(tls_under({{Action::allow, "tcp://a.test:443"}}, {.ceiling = {{"a.test"}}}), Tls::terminate);
}

std::vector<model::Rule> any_rules() {
  static const std::vector<std::string> kTargets{"a.test",
                                                 "*.test",
                                                 "b.test:22",
                                                 "*",
                                                 "11.0.0.0/8",
                                                 "11.0.0.1:443",
                                                 "GET a.test/x",
                                                 "POST *.test",
                                                 "a.test/y",
                                                 "tcp://a.test:443",
                                                 "passthrough://b.test",
                                                 "GET *"};
  std::vector<model::Rule> rules(pick(0, 5));
  for (model::Rule& rule : rules)
    rule = {pick(0, 2) == 0 ? Action::deny : Action::allow, *rc::gen::elementOf(kTargets)};
  return rules;
}

TEST(Judge, NoPolicyExceedsTheCeilingOrSlipsARequestPastItsRules) {
  expect_always([] {
    const std::vector<model::Rule> rules = any_rules();
    egress::Settings settings{.ceiling = std::vector<std::string>()};
    for (const model::Rule& rule : any_rules())
      (rule.action == Action::deny ? settings.deny : *settings.ceiling).push_back(rule.target);
    for (const char* name : {"a.test", "b.test", ""}) {
      for (const std::uint16_t port : {22, 443}) {
        const Destination destination{name, sys::IpAddress::parse("11.0.0.1"), port};
        const egress::Ruling connection = judged(rules, destination, settings);
        for (const egress::RequestFacts& request :
             std::vector<egress::RequestFacts>{{"GET", "/x"}, {"POST", "/y"}, {}}) {
          const bool allowed = judged(rules, destination, settings, &request).allowed;
          const bool by_ceiling = egress::RuleList::ceiling_of(settings).judge(destination, &request).allowed;
          RC_ASSERT(allowed == (by_ceiling && judged(rules, destination, {}, &request).allowed));
          RC_ASSERT(connection.allowed || !allowed);
          // A request that is not allowed is always one that the gateway gets to see.
          RC_ASSERT(allowed || !connection.allowed || connection.treatment.tls == Tls::terminate);
        }
      }
    }
  });
}

TEST(StandIns, SurviveARestartAndStayDistinctWhenTheRingWraps) {
  egress::StandIns table;
  std::string file;
  std::map<std::string, sys::IpAddress> given;
  for (std::size_t i = 0; i < egress::StandIns::kCapacity + 100; ++i) {
    std::vector<egress::StandIns::Write> writes;
    const std::string name = fmt::format("n{}.test", i);
    const sys::IpAddress address = table.address_for(name, writes);
    if (i >= 100) given[name] = address;
    for (const auto& [offset, bytes] : writes) file.replace(offset, bytes.size(), bytes);
  }
  egress::StandIns restarted;
  restarted.load(file + "torn");
  std::vector<egress::StandIns::Write> writes;
  for (const auto& [name, address] : given) {
    ASSERT_EQ(*restarted.name_at(address), name);
    ASSERT_EQ(restarted.address_for(name, writes), address);
  }
  EXPECT_TRUE(writes.empty());
}

constexpr std::string_view kSecret = "sk-0123456789abcdef";

egress::Needles needles_of(std::string_view secret) {
  std::vector<std::string> forms;
  egress::add_forms_of(secret, forms);
  return {std::make_shared<const std::vector<std::string>>(std::move(forms))};
}

std::string any_text() {
  return *rc::gen::container<std::string>(rc::gen::elementOf(std::string("sk-01 \n")));
}

TEST(Masker, HidesTheSecretHoweverTheStreamIsCut) {
  expect_always([] {
    const std::string before = any_text();
    const std::string between = any_text();
    std::string encoded;
    sys::append_base64(encoded, before + std::string(kSecret) + between);
    const std::string stream = fmt::format("{}{}{}{}", before, kSecret, between, encoded);
    egress::Masker masker(needles_of(kSecret), true);
    std::string out;
    for (std::size_t at = 0, size = 0; at < stream.size(); at += size)
      out += masker.feed(stream.substr(at, size = pick(1, 30)));
    out += masker.finish();
    RC_ASSERT(out.size() == stream.size());
    RC_ASSERT(out.starts_with(before + std::string(kSecret.size(), '*') + between));
    RC_ASSERT(std::ranges::count(out, '*') >= std::ssize(kSecret) * 7 / 3 - 2);
  });
}

TEST(Masker, HoldsBackTheSameWhetherOrNotAGuessIsRight) {
  for (const char* guess : {"x sk-01", "x zk-99"})
    EXPECT_EQ(egress::Masker(needles_of(kSecret), true).feed(guess), "x ");
  EXPECT_EQ(egress::Masker(needles_of(kSecret), true).feed("data: sk-\n\n"), "data: sk-\n\n");
}

TEST(Screen, PassesCompressedBytesWholeAndStopsBeforeASecret) {
  expect_always([] {
    const bool has_secret = pick(0, 1) == 1;
    const std::string before = any_text();
    const std::string plain = before + std::string(has_secret ? kSecret : "") + any_text();
    std::string packed(plain.size() + 100, '\0');
    uLongf size = packed.size();
    // Not compressed at all, so that what was let out can be searched.
    compress2(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(plain.data()),
              plain.size(), 0);
    packed.resize(size);
    http::Head head{.status = 200, .has_body = true};
    head.headers.add("Content-Encoding", "Deflate");
    egress::Screen screen(needles_of(kSecret), head);
    std::string out;
    std::optional<std::string> part = "";
    for (std::size_t at = 0, step = 0; part && at < packed.size(); at += step) {
      part = screen.feed(packed.substr(at, step = pick(1, 9)));
      out += part.value_or("");
    }
    http::Headers trailers;
    RC_ASSERT(part.has_value() != has_secret);
    const bool right =
        has_secret ? out.size() <= packed.find(kSecret) : out + screen.finish(trailers) == packed;
    RC_ASSERT(right);
  });
}

TEST(Opening, TakesForHttpWhatAnyServerMight) {
  using Kind = http::Opening::Kind;
  for (const char* bytes :
       {"GET / HTTP/1.1\r\n", "\r\n get\t/\x01  http/1.0\n", "GET http://b.test/\r\n", "PRI * HTTP/2.0\r\n"})
    EXPECT_EQ(http::Opening::of(bytes).kind, Kind::http) << bytes;
  for (const std::string_view bytes : {std::string_view("SSH-2.0-OpenSSH_9.2 Debian\r\n"),
                                       std::string_view("\0\0\0\x08", 4), std::string_view("*1\r\n")})
    EXPECT_EQ(http::Opening::of(bytes).kind, Kind::other) << bytes;
  for (const char* bytes : {"", "\r\n", "GET /", "\x16", "\x16\x03\x01"})
    EXPECT_EQ(http::Opening::of(bytes).kind, Kind::incomplete) << bytes;
  for (const char* bytes : {"\x15\x03\x01", "\x80\x2e\x01\x03"})
    EXPECT_EQ(http::Opening::of(bytes).kind, Kind::malformed_tls) << bytes;
}

TEST(Vault, OpensOnlyForTheSameKeyTenantAndName) {
  const TemporaryFolder folder;
  const model::SecretValue secret{std::string(kSecret), {"a.test"}};
  const std::string sealed = control::Vault(folder.path() / "key").seal("tenant", "name", secret);
  const control::Vault vault(folder.path() / "key");
  EXPECT_EQ(vault.open("tenant", "name", sealed), secret);
  EXPECT_NE(vault.seal("tenant", "name", secret), sealed);
  EXPECT_NE(error_of([&] { vault.open("other", "name", sealed); }), "");
  EXPECT_NE(error_of([&] { vault.open("tenant", "other", sealed); }), "");
  EXPECT_TRUE(contains(error_of([&] { control::Vault(std::nullopt).open("tenant", "name", sealed); }),
                       "secrets.key"));
}

}  // namespace
}  // namespace paddock::test
