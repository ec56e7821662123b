#include "cli/config.h"

#include "support.h"

namespace paddock::test {
namespace {

TEST(Config, ReadsAFileAsWindowsSavesIt) {
  const cli::Config config = cli::Config::parse(
      "\xef\xbb\xbflisten = \"LOCALHOST:1\"\r\n\r\n[pool]\r\nsize = 7 # warm\r\n\r\n[admission]\r\n"
      "memory_overcommit = 2\r\nqueue_timeout = '1.5s'",
      "file");
  EXPECT_EQ(config.listen, "LOCALHOST:1");
  EXPECT_EQ(config.node.pool_size, 7U);
  EXPECT_EQ(config.node.memory_overcommit, 2.0);
  EXPECT_EQ(config.node.admission_patience, 1500ms);
}

TEST(Config, NamesTheLineAndTheCause) {
  const std::map<std::string, std::string> cases{
      {"\n[pool]\nsise = 1", "file, line 3: there is no setting \"pool.sise\""},
      {"pool.size = -1", "line 1: `pool.size` must be a number from 0 to 1024"},
      {"pool.size = 1.5", "`pool.size` must be"},
      {"pool.size = true", "`pool.size` must be"},
      {"admission.memory_overcommit = nan", "must be a number"},
      {"admission.queue_timeout = 5", "must be a duration"},
      {"engine = 'xen'", "must be one of \"auto\""},
      {"\nlisten = ", "file, line 2: "},
      {"egress.allow_private = '10.0.0.0/8'", "must be a list of strings"},
      {"\negress.allow_private = ['10.0.0/8']",
       "line 2: `egress.allow_private`: \"10.0.0/8\" is not an address"},
      {"egress.resolvers = ['dns.example']", "is not ADDRESS"},
      {"egress.ceiling = ['@nothing']", "there is no profile"},
      {"egress.profiles.public = ['a.test']", "cannot be a profile's name"},
      {"egress.proxy = 'proxy:3128'", "must be http://HOST:PORT"},
      {"[secrets.a]\nfile = '/a'", "needs `tenants`"},
      {"[secrets.a]\n\ndestinations = ['*.com']", "line 3: `secrets.a.destinations`: a secret cannot go"},
  };
  for (const auto& entry : cases) {
    const std::string message = error_of([&] { cli::Config::parse(entry.first, "file"); });
    EXPECT_TRUE(contains(message, entry.second)) << entry.first << " gave " << message;
  }
}

TEST(KeyFile, ToleratesAnEditorAndRefusesAWeakKey) {
  const TemporaryFolder folder;
  const std::string key(40, 'k');
  sys::write_file(folder.path() / "key", "\xef\xbb\xbf" + key + "\r\n\r\n");
  EXPECT_EQ(cli::read_key_file(folder.path() / "key"), key);
  sys::write_file(folder.path() / "key", "\n");
  EXPECT_TRUE(contains(error_of([&] { cli::read_key_file(folder.path() / "key"); }), "32 or more"));
}

}  // namespace
}  // namespace paddock::test
