#include "api/native/routes.h"

#include <set>

#include "api/native/openapi.h"
#include "support.h"

namespace paddock::test {
namespace {

// OpenAPI has no way to say that a parameter takes the rest of the path.
std::string without_ellipsis(std::string_view path) {
  return path.ends_with("...}") ? fmt::format("{}}}", path.substr(0, path.size() - 4)) : std::string(path);
}

TEST(OpenApi, DocumentsExactlyTheRoutesAndTheirCredentials) {
  std::set<std::string> served;
  for (const api::Route& route : api::native::routes()) {
    constexpr std::array kSecurity{"[]", R"([{"apiKey":[]}])", R"([{"attachToken":[]}])"};
    // One that takes any method is documented once, as GET.
    served.insert(fmt::format("{} {} {}", route.method == "*" ? "GET" : route.method,
                              without_ellipsis(route.path),
                              kSecurity.at(static_cast<std::size_t>(route.credential))));
  }

  std::set<std::string> documented;
  const json::value& document = api::native::openapi_document();
  for (const auto& path : document.at("paths").as_object()) {
    for (const auto& operation : path.value().as_object()) {
      std::string method = operation.key();
      for (char& c : method) c = static_cast<char>(std::toupper(c));
      const json::value* own = operation.value().as_object().if_contains("security");
      documented.insert(fmt::format("{} {} {}", method, without_ellipsis(path.key()),
                                    json::serialize(own != nullptr ? *own : document.at("security"))));
    }
  }
  EXPECT_EQ(served, documented);
}

}  // namespace
}  // namespace paddock::test
