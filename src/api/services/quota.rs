//! QuotaService.

use crate::{api::call::service, handlers::quota, proto::*};

service! {
    impl quota_service_server::QuotaService;

    fn set_quota(call: SetQuotaRequest) -> SetQuotaResponse {
        call.write(quota::set_quota)
    }

    fn list_quotas(call: ListQuotasRequest) -> ListQuotasResponse {
        // It may have to bring the rollups up to date.
        call.write(quota::list_quotas)
    }

    fn delete_quota(call: DeleteQuotaRequest) -> DeleteQuotaResponse {
        call.write(quota::delete_quota)
    }
}
