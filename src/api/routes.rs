//! Routes a path to its service. Only health and reflection are outside the auth layer.

use std::sync::Arc;

use futures_util::future::{BoxFuture, Either, FutureExt};
use http::{Request, Response};
use tonic::{
    Status, body::Body, codec::CompressionEncoding::Gzip, server::NamedService, service::Routes,
};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{Layer, Service, ServiceExt, service_fn};

use super::{Api, auth::AuthLayer, error};
use crate::{engine::Engine, proto};

/// A full batch of small tasks, or a few of the largest.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

type ResponseFuture = BoxFuture<'static, Result<Response<Body>, !>>;

macro_rules! services {
    ($($module:ident::$server:ident),* $(,)?) => {
        const SERVICES: &[&str] = &[$(<proto::$module::$server<Api> as NamedService>::NAME),*];

        /// Every call passes through here, and a match is faster than a general router.
        fn route_request(api: &Arc<Api>, request: Request<Body>) -> ResponseFuture {
            match request.uri().path().split('/').nth(1).unwrap_or_default() {
                $(proto::$module::SERVICE_NAME => {
                    let server = proto::$module::$server::from_arc(api.clone());
                    server
                        .accept_compressed(Gzip)
                        .max_decoding_message_size(MAX_REQUEST_BYTES)
                        .call(request)
                })*
                _ => async { Ok(Status::unimplemented("there is no such service").into_http()) }.boxed(),
            }
        }
    };
}

services![
    task_service_server::TaskServiceServer,
    output_service_server::OutputServiceServer,
    message_service_server::MessageServiceServer,
    step_service_server::StepServiceServer,
    delivery_service_server::DeliveryServiceServer,
    flow_service_server::FlowServiceServer,
    goal_service_server::GoalServiceServer,
    usage_service_server::UsageServiceServer,
    quota_service_server::QuotaServiceServer,
    sop_service_server::SopServiceServer,
    schedule_service_server::ScheduleServiceServer,
    admin_service_server::AdminServiceServer,
];

pub async fn build_routes(
    api: Api,
) -> anyhow::Result<
    impl Service<Request<Body>, Response = Response<Body>, Error = !, Future: Send> + Clone,
> {
    let public = build_public_routes(&api.engine).await?;
    let auth = AuthLayer(api.token_cache.clone());
    let api = Arc::new(api);
    let authenticated = auth.layer(
        service_fn(move |request| route_request(&api, request))
            .map_response(error::add_error_details),
    );
    let routes = Arc::new((public, authenticated));
    Ok(service_fn(move |request: Request<Body>| {
        let (public, authenticated) = &*routes;
        if request.uri().path().starts_with("/grpc.") {
            Either::Left(public.clone().oneshot(request))
        } else {
            Either::Right(authenticated.clone().call(request))
        }
    }))
}

async fn build_public_routes(engine: &Engine) -> anyhow::Result<Routes> {
    let configure_reflection = || {
        let sets = [
            proto::DESCRIPTORS,
            tonic_health::pb::FILE_DESCRIPTOR_SET,
            tonic_types::pb::FILE_DESCRIPTOR_SET,
        ];
        sets.into_iter().fold(
            tonic_reflection::server::Builder::configure(),
            |builder, set| builder.register_encoded_file_descriptor_set(set),
        )
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    let mut status = engine.watch_status();
    let engine = engine.clone();
    report_health(&reporter, get_serving_status(&engine)).await;
    tokio::spawn(async move {
        while engine
            .shutdown
            .run_until_cancelled(status.changed())
            .await
            .is_some()
        {
            report_health(&reporter, get_serving_status(&engine)).await;
        }
        report_health(&reporter, ServingStatus::NotServing).await;
    });
    Ok(Routes::new(health.accept_compressed(Gzip))
        .add_service(configure_reflection().build_v1()?.accept_compressed(Gzip))
        .add_service(
            configure_reflection()
                .build_v1alpha()?
                .accept_compressed(Gzip),
        ))
}

fn get_serving_status(engine: &Engine) -> ServingStatus {
    if engine.is_writable() {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    }
}

async fn report_health(reporter: &HealthReporter, status: ServingStatus) {
    for service in SERVICES.iter().chain(&[""]) {
        reporter.set_service_status(service, status).await;
    }
}
