#include "model/network_rules.h"

#include <libpsl.h>

#include <array>
#include <set>

#include <fmt/ranges.h>

#include "model/limits.h"
#include "model/target.h"
#include "sys/crypto.h"
#include "sys/text.h"

namespace paddock::model {
namespace {

void require_of_policy(bool holds, std::string_view rule) {
  if (!holds) throw Error(ErrorKind::invalid, "{}", rule);
}

// The gateway writes these itself.
bool is_reserved_header(const std::string& name) {
  constexpr std::array kReserved{
      "host",    "content-length", "transfer-encoding", "connection", "keep-alive", "upgrade", "te",
      "trailer", "expect",         "space-credential"};
  return std::ranges::find(kReserved, name) != kReserved.end() || name.starts_with("proxy-") ||
         name.starts_with("x-space-");
}

bool fits_a_header(std::string_view text) {
  return std::ranges::none_of(text, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; });
}

void validate_credential(const Credential& credential) {
  require_of_policy(credential.secret.empty() == credential.value.has_value(),
                    "a credential needs either `secret` or `value`");
  require_of_policy(!credential.value || credential.to, "a credential with a `value` needs `to`");
  require_of_policy(
      credential.aws_sigv4 ? !credential.env && !credential.header : credential.env || credential.header,
      "a credential needs `env`, `header` or both, or else `aws_sigv4`");
  if (credential.env && (credential.env->size() > 128 || !is_variable_name(*credential.env)))
    throw Error(ErrorKind::invalid, "{} is not a variable's name", sys::quote(*credential.env));
  if (const auto& header = credential.header) {
    if (header->empty() || header->size() > 128 || !sys::is_word(*header, "-_.") ||
        is_reserved_header(sys::to_lower(*header)))
      throw Error(ErrorKind::invalid, "a credential cannot go in the header {}", sys::quote(*header));
  }
  const std::string& format = credential.format;
  require_of_policy(format.size() <= 2048 && fits_a_header(format) &&
                        format.find("{}") != std::string::npos && format.find("{}") == format.rfind("{}"),
                    R"(a credential's `format` is one line with one "{}", such as "Bearer {}")");
  require_of_policy(credential.header || format == "{}", "a credential's `format` needs `header`");
  if (credential.to) validate_secret_destination(*credential.to);
}

void validate_rule_header(const RuleHeader& header) {
  if (header.name.empty() || header.name.size() > 128 || !sys::is_word(header.name, "!#$%&'*+-.^_`|~"))
    throw Error(ErrorKind::invalid, "that is not a header's name");
  require_of_policy(!is_reserved_header(sys::to_lower(header.name)), "the gateway writes that one itself");
  const std::string text = header.text.value.value_or("");
  if (text.size() > kMaxSecretBytes || !fits_a_header(text))
    throw Error(ErrorKind::invalid, "its value must be one line of up to {} bytes", kMaxSecretBytes);
  const std::vector<HeaderPiece> pieces = parse_header_text(text);
  const auto is_random = [](const HeaderPiece& piece) { return !piece.proof.empty(); };
  const auto is_token = [](const HeaderPiece& piece) { return piece.kind == HeaderPiece::Kind::token; };
  require_of_policy(std::ranges::none_of(pieces, is_random) || std::ranges::none_of(pieces, is_token),
                    "a randomized placeholder cannot stand beside a workload token");
}

void validate_header_rules(const std::vector<HeaderRule>& rules) {
  std::set<std::string> hosts;
  std::size_t count = 0;
  for (const HeaderRule& rule : rules) {
    count += std::max<std::size_t>(rule.headers.size(), 1);
    if (count > kMaxRuleHeaders)
      throw Error(ErrorKind::invalid, "a policy's rules may set at most {} headers", kMaxRuleHeaders);
    if (!hosts.insert(clean_rule_host(rule.host)).second)
      throw Error(ErrorKind::invalid, "{} has two header rules", rule.host);
    std::set<std::string> names;
    for (const RuleHeader& header : rule.headers) {
      try {
        require_of_policy(names.insert(sys::to_lower(header.name)).second, "it is there twice");
        validate_rule_header(header);
      } catch (const Error& error) {
        throw Error(ErrorKind::invalid, "cannot set the header {} for {}: {}", sys::quote(header.name),
                    rule.host, error.what());
      }
    }
  }
}

void validate_proxy(const SandboxProxy& proxy) {
  HostAndPort::parse(proxy.address);
  const std::string password = proxy.password.value.value_or("");
  require_of_policy(proxy.user.size() <= 255 && password.size() <= 255,
                    "a proxy's user name and password may each have at most 255 bytes");
  require_of_policy(password.empty() || !proxy.user.empty(), "a proxy's password needs a user name");
  if (!proxy.tls) return;
  const auto& [name, pem] = *proxy.tls;
  require_of_policy(!name || parse_host_name(*name) || sys::IpAddress::parse(*name),
                    "the server name in a proxy's TLS must be a host's");
  require_of_policy(
      !pem || (pem->size() <= 8192 && pem->find("-----BEGIN CERTIFICATE-----") != std::string::npos &&
               pem->find("PRIVATE KEY") == std::string::npos),
      "a proxy's authority must be certificates in PEM form, of up to 8192 bytes");
}

void validate_workload_tokens(const std::map<std::string, std::string>& tokens) {
  require_of_policy(tokens.size() <= 5, "a sandbox may have at most 5 workload tokens");
  for (const auto& [name, audience] : tokens) {
    validate_token_name(name);
    if (audience.empty() || audience.size() > 1024)
      throw Error(ErrorKind::invalid, "the token {} needs an audience of 1 to 1024 bytes", sys::quote(name));
  }
}

}  // namespace

Profiles built_in_profiles() {
  const auto read_only = [](std::initializer_list<std::string_view> hosts) {
    std::vector<std::string> targets;
    for (const std::string_view host : hosts) targets.push_back(fmt::format("GET,HEAD {}", host));
    return targets;
  };
  // A fetch is a POST. A push goes to git-receive-pack, which stays shut.
  const auto git_host = [&](std::initializer_list<std::string_view> hosts) {
    std::vector<std::string> targets = read_only(hosts);
    targets.push_back(fmt::format("POST {}/*/git-upload-pack", *hosts.begin()));
    return targets;
  };
  // Each `npm install` looks up advisories with a POST.
  std::vector<std::string> npm = read_only({"registry.npmjs.org", "registry.yarnpkg.com"});
  npm.emplace_back("POST registry.npmjs.org/-/npm/v1/security");
  return {
      {"public", {"*"}},
      {"pypi", read_only({"pypi.org", "files.pythonhosted.org"})},
      {"npm", npm},
      {"crates", read_only({"index.crates.io", "static.crates.io"})},
      {"go",
       read_only({"proxy.golang.org", "sum.golang.org", "storage.googleapis.com/proxy-golang-org-prod"})},
      {"maven", read_only({"repo.maven.apache.org", "repo1.maven.org"})},
      {"rubygems", read_only({"rubygems.org", "index.rubygems.org"})},
      {"debian", read_only({"deb.debian.org", "security.debian.org"})},
      {"ubuntu", read_only({"archive.ubuntu.com", "security.ubuntu.com"})},
      {"alpine", read_only({"dl-cdn.alpinelinux.org"})},
      {"github", git_host({"github.com", "codeload.github.com", "raw.githubusercontent.com",
                           "objects.githubusercontent.com", "release-assets.githubusercontent.com"})},
      {"gitlab", git_host({"gitlab.com"})},
      {"bitbucket", git_host({"bitbucket.org"})},
  };
}

std::vector<Rule> expand(const std::vector<Rule>& rules, const Profiles& profiles) {
  std::vector<Rule> expanded;
  for (const Rule& rule : rules) {
    if (!rule.target.starts_with('@')) {
      expanded.push_back(rule);
    } else if (const auto profile = profiles.find(rule.target.substr(1)); profile != profiles.end()) {
      for (const std::string& target : profile->second) expanded.push_back({rule.action, target});
    } else if (rule.action == Action::deny) {
      break;
    }
  }
  return expanded;
}

void validate(const NetworkPolicy& policy, const Profiles& profiles) {
  std::size_t count = policy.passthrough.size();
  for (const Rule& rule : policy.rules) {
    if (!rule.target.starts_with('@')) {
      Target::parse(rule.target);
      ++count;
    } else if (const auto profile = profiles.find(rule.target.substr(1)); profile != profiles.end()) {
      count += profile->second.size();
    } else {
      std::string known;
      for (const auto& [name, targets] : profiles) known += " @" + name;
      throw Error(ErrorKind::invalid, "there is no profile {} (there are:{})", sys::quote(rule.target),
                  known);
    }
    if (count > kMaxRules) break;
  }
  if (count > kMaxRules || policy.credentials.size() > kMaxCredentials) {
    throw Error(ErrorKind::invalid, "a network policy may have at most {} rules and {} credentials",
                kMaxRules, kMaxCredentials);
  }
  for (const std::string& host : policy.passthrough) Target::parse(host);
  std::vector<std::string> destinations;
  for (const Credential& credential : policy.credentials) {
    validate_credential(credential);
    if (credential.to) destinations.push_back(*credential.to);
  }
  validate_header_rules(policy.header_rules);
  for (const HeaderRule& rule : policy.header_rules) {
    if (!rule.headers.empty()) destinations.push_back(rule.host);
  }
  if (policy.proxy) validate_proxy(*policy.proxy);
  validate_workload_tokens(policy.workload_tokens);
  if (!destinations.empty()) require_inspected(policy, destinations);
}

void validate_secret_name(std::string_view name) {
  if (name.empty() || name.size() > 128 || !sys::is_word(name, "_-") ||
      sys::to_lower(name).starts_with("sec_")) {
    throw Error(
        ErrorKind::invalid,
        "{} is not a secret's name: that is 1 to 128 letters, digits, _ and -, and does not begin with sec_",
        sys::quote(name));
  }
}

void validate_secret_metadata(const SecretMetadata& metadata) {
  std::size_t total = 0;
  bool fits = metadata.size() <= 32;
  for (const auto& [key, value] : metadata) {
    total += key.size() + value.size();
    fits = fits && key.size() <= 128 && value.size() <= 1024;
  }
  require_of_policy(fits && total <= 8192,
                    "a secret's metadata may have 32 entries and 8192 bytes, with 128 in a key and 1024 in a "
                    "value");
}

void validate_secret_destination(std::string_view target) {
  const Target parsed = Target::parse(target);
  if (parsed.scheme == Scheme::tcp || parsed.scheme == Scheme::passthrough)
    throw Error(ErrorKind::invalid, "a secret cannot go to {}: the gateway must see the requests",
                sys::quote(target));
  // Anyone can get a name below a public suffix, such as "com" or "github.io".
  const HostPattern& host = parsed.host;
  const bool open_to_all =
      host.kind == HostPattern::Kind::public_internet ||
      (host.kind == HostPattern::Kind::subdomains &&
       ::psl_is_public_suffix2(::psl_builtin(), &host.name[1], PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE) != 0);
  if (open_to_all)
    throw Error(ErrorKind::invalid, "a secret cannot go to {}: anyone can own such a host",
                sys::quote(target));
}

void require_inspected(const NetworkPolicy& policy, const std::vector<std::string>& destinations) {
  std::vector<Target> targets;
  targets.reserve(destinations.size());
  for (const std::string& destination : destinations) targets.push_back(Target::parse(destination));
  const auto require_apart = [&](const std::string& text, const Target& hidden, PortRange usual) {
    const PortRange theirs = hidden.ports.value_or(usual);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const PortRange ours = targets[i].ports.value_or(PortRange{443, 443});
      if (hidden.host.overlaps(targets[i].host) && ours.first <= theirs.last && theirs.first <= ours.last) {
        throw Error(ErrorKind::invalid, "a secret for {} needs its TLS terminated, and {} is passed through",
                    sys::quote(destinations[i]), sys::quote(text));
      }
    }
  };
  for (const std::string& host : policy.passthrough)
    require_apart(host, {.host = Target::parse(host).host}, {});
  for (const Rule& rule : policy.rules) {
    if (rule.action == Action::deny || rule.target.find("://") == std::string::npos) continue;
    const Target target = Target::parse(rule.target);
    if (target.scheme == Scheme::passthrough || target.scheme == Scheme::tcp)
      require_apart(rule.target, target, {443, 443});
  }
}

std::string clean_secret_value(std::string_view value, std::size_t shortest) {
  value = sys::trim(sys::without_byte_order_mark(value));
  // AWS's tools print their JSON on several lines.
  std::string joined(value);
  if (joined.starts_with('{')) std::erase_if(joined, [](char c) { return c == '\r' || c == '\n'; });
  value = joined;
  if (value.size() < shortest || value.size() > kMaxSecretBytes || !fits_a_header(value) ||
      !sys::is_utf8(value))
    throw Error(ErrorKind::invalid, "a secret's value must be one line of text, of {} to {} bytes", shortest,
                kMaxSecretBytes);
  return joined;
}

std::string clean_rule_host(std::string_view host) {
  if (host.find_first_of(" \t:/") == std::string_view::npos) {
    const HostPattern pattern = Target::parse(host).host;
    if (pattern.kind == HostPattern::Kind::name) return pattern.name;
    if (pattern.kind == HostPattern::Kind::subdomains) return "*" + pattern.name;
  }
  throw Error(ErrorKind::invalid, "a header rule is for a name or *.NAME, and {} is neither",
              sys::quote(host));
}

HostAndPort HostAndPort::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  const auto address = sys::IpAddress::parse(host);
  const std::optional<std::string> clean = address ? address->text() : parse_host_name(host);
  const std::uint16_t port = sys::parse_number<std::uint16_t>(text.substr(colon + 1)).value_or(0);
  // It is not quoted, as a password may have been put there.
  require_of_policy(clean && port != 0 && has_brackets == (host.find(':') != std::string_view::npos),
                    "a proxy's address must be HOST:PORT, with no scheme or login");
  return {*clean, port};
}

std::string placeholder_for(std::string_view variable) {
  return "paddock-placeholder-" + sys::sha256_hex(variable).substr(0, 20);
}

Environment placeholders_of(const NetworkPolicy& policy) {
  Environment env;
  for (const Credential& credential : policy.credentials) {
    if (credential.env) env[*credential.env] = placeholder_for(*credential.env);
    if (!credential.aws_sigv4) continue;
    for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}) env[name] = placeholder_for(name);
  }
  return env;
}

}  // namespace paddock::model
