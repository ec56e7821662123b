#include "model/network_rules.h"

#include "api/native/network_policy.h"
#include "egress/gateway/addresses.h"
#include "model/target.h"
#include "support.h"
#include "sys/text.h"

namespace paddock::test {
namespace {

sys::IpAddress address_of(std::string_view text) { return sys::IpAddress::parse(text).value(); }

TEST(Addresses, OnlyOrdinaryUnicastIsPublic) {
  // The first and the last address of each special range, and the clouds' metadata services.
  for (const std::string_view text : sys::split(
           "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.0 "
           "127.255.255.255 "
           "169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.0 192.0.0.255 192.0.2.0 "
           "192.0.2.255 "
           "192.88.99.0 192.88.99.255 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.0 "
           "198.51.100.255 203.0.113.0 203.0.113.255 224.0.0.0 239.255.255.255 240.0.0.0 255.255.255.255 "
           "169.254.169.254 169.254.170.2 100.100.100.200 192.0.0.192 168.63.129.16 fd00:ec2::254 "
           "fd20:ce::254 "
           ":: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:7f00:1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 "
           "100::1 "
           "2001::1 2001:1ff:ffff::1 2001:db8::1 2002:a00:1:: 3fff::1 3fff:fff:: 5f00::1 fc00:: fdff::1 "
           "fe80::1 "
           "fec0::1 ff02::1",
           ' '))
    EXPECT_FALSE(egress::is_public(address_of(text))) << text;
  // Their neighbours.
  for (const std::string_view text : sys::split(
           "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 "
           "169.253.255.255 "
           "169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.0.3.0 192.167.255.255 192.169.0.0 "
           "198.17.255.255 "
           "198.20.0.0 223.255.255.255 168.63.129.17 ::ffff:11.0.0.1 2001:200:: 2001:db9:: 2003:: 2600::1",
           ' '))
    EXPECT_TRUE(egress::is_public(address_of(text))) << text;
}

TEST(Addresses, AGrantOpensItsRangeButNeverTheApi) {
  egress::Fence fence({.allow_private = {"127.0.0.0/8", "10.1.0.0/16"}, .api_port = 8080});
  EXPECT_TRUE(fence.lets_through({address_of("10.1.2.3"), 8080}));
  EXPECT_FALSE(fence.lets_through({address_of("10.2.0.0"), 80}));
  EXPECT_TRUE(fence.lets_through({address_of("127.0.0.9"), 80}));
  EXPECT_FALSE(fence.lets_through({address_of("127.0.0.9"), 8080}));
}

TEST(IpRange, HoldsExactlyTheAddressesWithItsPrefix) {
  expect_always([] {
    const auto base = static_cast<std::uint32_t>(pick(0, UINT32_MAX));
    const std::size_t length = pick(0, 32);
    const std::size_t flipped = pick(0, 31);
    const auto range =
        sys::IpRange::parse(fmt::format("{}/{}", sys::IpAddress::from_v4(base).text(), length)).value();
    RC_ASSERT(range.contains(sys::IpAddress::from_v4(base ^ (0x8000'0000U >> flipped))) ==
              (flipped >= length));
    RC_ASSERT(!range.contains(address_of("2600::1")));
  });
  EXPECT_FALSE(sys::IpRange::parse("::/0")->contains(address_of("11.0.0.1")));
  for (const char* text :
       {"1.2.3", "01.2.3.4", "0x1.2.3.4", "1.2.3.4/33", "1.2.3.4/", "::/129", "fe80::1%eth0", ""})
    EXPECT_FALSE(sys::IpRange::parse(text)) << text;
}

TEST(Target, ReadsEverySpelling) {
  const auto full = model::Target::parse(" get, Head  HTTPS://*.Example.COM.:8000-8100/a%20b/* \r\n");
  EXPECT_EQ(full.methods, (std::vector<std::string>{"GET", "HEAD"}));
  EXPECT_EQ(full.scheme, model::Scheme::https);
  EXPECT_EQ(full.host.name, ".example.com");
  EXPECT_TRUE(full.ports->contains(8100) && !full.ports->contains(8101));
  EXPECT_EQ(full.path, "/a b/*");
  EXPECT_EQ(model::Target::parse("B\xc3\x9c"
                                 "cher.example")
                .host.name,
            "xn--bcher-kva.example");
  EXPECT_TRUE(model::Target::parse("10.0.0.0/8:22").host.range.contains(address_of("10.9.9.9")));
  EXPECT_TRUE(model::Target::parse("[2001:db8::/32]:22").host.range.contains(address_of("2001:db8::9")));
  EXPECT_FALSE(model::Target::parse("2001:db8::1").ports);
  EXPECT_EQ(model::Target::parse("http://10.0.0.1/8").path, "/8");
  EXPECT_EQ(model::Target::parse("GET 10.0.0.1/docs").path, "/docs");
  EXPECT_EQ(model::Target::parse("https://example.com/").path, "");
}

TEST(Target, NamesWhatIsWrong) {
  const std::map<std::string, std::string> cases{{"", "its host"},
                                                 {"a.*.com", "its host"},
                                                 {"*example.com", "its host"},
                                                 {"user@a.test", "its host"},
                                                 {"1.2.3", "its host"},
                                                 {"10.0.0.0/33", "its host"},
                                                 {"a.test,b.test", "its host"},
                                                 {"a.test:0", "its port"},
                                                 {"a.test:70000", "its port"},
                                                 {"a.test:9-1", "its port"},
                                                 {"a.test b.test", "methods"},
                                                 {"ftp://a.test", "schemes"},
                                                 {"a.test/x?y", "its path"},
                                                 {"a.test/../x", "its path"},
                                                 {"tcp://a.test", "needs a port"},
                                                 {"GET passthrough://a.test", "cannot be seen"}};
  for (const auto& entry : cases) {
    const std::string message = error_of([&] { model::Target::parse(entry.first); });
    EXPECT_TRUE(contains(message, entry.second)) << entry.first << " gave " << message;
  }
}

TEST(Target, APathCoversWholeSegments) {
  const auto covers = [](const char* rule, const char* path) {
    return model::Target::parse(rule).covers_path(path);
  };
  EXPECT_TRUE(covers("h/v1", "/v1") && covers("h/v1", "/v1/x") && covers("h/v1/", "/v1/x"));
  EXPECT_FALSE(covers("h/v1", "/v10") || covers("h/v1/", "/v1"));
  EXPECT_TRUE(covers("h/*/pack", "/a/b/pack"));
  EXPECT_FALSE(covers("h/*/pack", "/a/pack/x") || covers("h/*/pack", "/pack") || covers("h/a*a", "/a"));
}

TEST(Profiles, AreValidAndReadOnly) {
  const model::Profiles profiles = model::built_in_profiles();
  for (const auto& [name, targets] : profiles) {
    for (const std::string& text : targets) {
      const model::Target target = model::Target::parse(text);
      const bool reads = target.methods == std::vector<std::string>{"GET", "HEAD"};
      EXPECT_TRUE(name == "public" || reads || target.path.ends_with("/git-upload-pack") ||
                  target.path.ends_with("/security"))
          << text;
    }
  }
  // A profile that the operator has removed must not lift a denial.
  const auto rules = model::expand({{model::Action::deny, "@gone"}, {model::Action::allow, "*"}}, profiles);
  EXPECT_TRUE(rules.empty());
}

TEST(Secrets, CannotBeBoundToHostsThatAnyoneCanOwn) {
  for (const char* target : {"*", "*.com", "*.co.uk", "*.github.io", "tcp://a.test:1"})
    EXPECT_NE(error_of([&] { model::validate_secret_destination(target); }), "") << target;
  for (const char* target : {"*.example.com", "*.internal", "github.io", "10.0.0.1"})
    EXPECT_EQ(error_of([&] { model::validate_secret_destination(target); }), "") << target;
  EXPECT_EQ(model::clean_secret_value("\xef\xbb\xbf a token of ours\r\n\r\n"), "a token of ours");
  EXPECT_NE(error_of([] { model::clean_secret_value("two lines\r\nx-evil: 1"); }), "");
}

TEST(PolicyDocument, ComesBackAsSpaceWroteIt) {
  const json::value document = sys::parse_json(R"({"version": "v1",
    "egress": {"default_action": "allow",
               "allow": [{"domain": "api.example.com"}, {"wildcard_domain": "*.example.org"}, {"ip": "2600::1"},
                         {"cidr": "192.0.2.0/24"}, "GET a.test/x", "@pypi"],
               "deny": [{"ip": "192.0.2.9"}]},
    "tls_interception": "on", "tls_interception_exemptions": [{"domain": "pinned.example.org"}],
    "network_credential_rules": [
      {"rule_id": "one", "destination": {"exact_host": "api.example.com", "path_prefix": "/v 1"},
       "credential_header_bindings": [{"header_name": "a", "credential_reference_id": "x"},
                                      {"header_name": "b", "credential_reference_id": "y"}],
       "supported_http_methods": ["GET", "POST"]},
      {"rule_id": "two", "destination": {"exact_host": "api.example.com", "port": 8443},
       "credential_header_bindings": [{"header_name": "a", "credential_reference_id": "x"}],
       "supported_http_methods": ["HEAD"]}],
    "credentials": [{"secret": "k", "env": "K"}]})");
  const model::NetworkPolicy policy = api::native::parse_network_policy(document);
  model::validate(policy, model::built_in_profiles());
  EXPECT_EQ(json::value(api::native::view(policy)), document);
  EXPECT_EQ(policy.rules.front().action, model::Action::deny);
  EXPECT_EQ(policy.rules.back().target, "*");
}

}  // namespace
}  // namespace paddock::test
