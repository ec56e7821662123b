#include "api/native/routes.h"

#include <set>

#include "api/native/openapi.h"
#include "support.h"

namespace paddock::test {
namespace {

TEST(OpenApi, DocumentsExactlyTheRoutesAndTheirCredentials) {
  std::set<std::string> served;
  for (const api::native::Route& route : api::native::routes()) {
    constexpr std::array kSecurity{"[]", R"([{"apiKey":[]}])", R"([{"attachToken":[]}])"};
    served.insert(fmt::format("{} {} {}", route.method, route.path,
                              kSecurity.at(static_cast<std::size_t>(route.credential))));
  }

  std::set<std::string> documented;
  const json::value& document = api::native::openapi_document();
  for (const auto& path : document.at("paths").as_object()) {
    for (const auto& operation : path.value().as_object()) {
      std::string method = operation.key();
      for (char& c : method) c = static_cast<char>(std::toupper(c));
      const json::value* own = operation.value().as_object().if_contains("security");
      documented.insert(fmt::format("{} {} {}", method, std::string(path.key()),
                                    json::serialize(own != nullptr ? *own : document.at("security"))));
    }
  }
  EXPECT_EQ(served, documented);
}

}  // namespace
}  // namespace paddock::test
