#pragma once

#include "node/uploads.h"
#include "node/warm_pool.h"

namespace paddock::node {

class LocalWorkshop final : public model::Workshop {
 public:
  // Blocks, to clear what the builds of an earlier server left.
  LocalWorkshop(Storage& storage, egress::Gateways& gateways, Templates& templates, WarmPool& pool);

  Task<> put_upload(std::string tenant, std::string key, model::ByteSource bytes,
                    std::uint64_t most) override;
  Task<bool> has_upload(std::string tenant, std::string key) override;
  Task<> remove_uploads(std::string tenant) override { co_await uploads_.remove_all(tenant); }
  std::shared_ptr<model::Workbench> open_workbench(std::string tenant, std::string build_id) override;

  std::optional<std::string> digest_of(const std::string& built_in) const override {
    return templates_.digest_of(built_in);
  }
  void set_pool_targets(std::vector<model::PoolTarget> targets) override { pool_.set_targets(targets); }
  std::size_t ready_in_pool(const model::Shape& shape) const override { return pool_.ready(shape); }
  void forget(const std::string& image) override;

  // Adds the uploads to `survey`, and removes those that `removal` covers. It blocks.
  void survey_uploads(model::Removal removal, model::StorageSurvey& survey) const;

 private:
  class Bench;

  Storage& storage_;
  egress::Gateways& gateways_;
  Templates& templates_;
  WarmPool& pool_;
  Uploads uploads_;
  fs::path benches_folder_;
};

}  // namespace paddock::node
