#include "node/image_reference.h"

#include "support.h"
#include "sys/text.h"

namespace paddock::test {
namespace {

TEST(ImageReference, GetsDockersDefaults) {
  const std::string digest = "@sha256:" + std::string(64, 'a');
  const std::map<std::string, std::string> cases{
      {"python", "docker.io/library/python:latest"},
      {"python:3.12", "docker.io/library/python:3.12"},
      {"docker://owner/name", "docker.io/owner/name:latest"},
      {"index.docker.io/python", "docker.io/library/python:latest"},
      {"GHCR.io/a/b__c/d-e:V_1", "ghcr.io/a/b__c/d-e:V_1"},
      {"localhost/a", "localhost/a:latest"},
      {"mirror:5000/a", "mirror:5000/a:latest"},
      {"a.test/a:ignored" + digest, "a.test/a" + digest},
      {"oci-archive:image.tar", "docker.io/library/oci-archive:image.tar"},
  };
  for (const auto& [text, full] : cases) {
    EXPECT_EQ(node::ImageReference::parse(text).text(), full);
    EXPECT_EQ(node::ImageReference::parse(full), node::ImageReference::parse(text));
  }
}

TEST(ImageReference, NamesNoFileTransportOrOption) {
  for (const std::string_view text : sys::split(
           "|/etc/passwd|./a|../a|a/../b|a//b|a/|oci:/tmp/a|dir:./a|dir:a/b|docker-daemon:a:b|docker:a:b|"
           "docker://docker://a|https://a.test/a|file:///a|--help|-v/a|a b|a\n|Python|a:|a:-b|a@|a@sha256:1|"
           "a.test:0/a|a.test:65536/a|[::1]/a|a.test/a?b|a.test/a#b|a.test/%2e",
           '|')) {
    EXPECT_THROW(node::ImageReference::parse(text), Error) << text;
  }
  EXPECT_THROW(node::ImageReference::parse(std::string(256, 'a')), Error);
}

TEST(ImageReference, RepeatsNoLoginThatWasPutInIt) {
  try {
    node::ImageReference::parse("me:hunter2@a.test/a");
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(std::string_view(error.what()).find("hunter2"), std::string_view::npos);
  }
}

}  // namespace
}  // namespace paddock::test
