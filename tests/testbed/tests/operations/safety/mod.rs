//! Faults that any cluster has, and the safety rule that meets each. The Deployment controller is real.
//! Each case has a namespace and a scaler of its own, so they run side by side on one control plane.

mod growth;
mod holds;
mod limits;
mod pods;
mod stage;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join_all;
use meshscale_testbed::ControlPlane;

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_blocks_growth_lifts_a_limit_or_holds_in_silence() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    macro_rules! cases {
        ($($case:path),* $(,)?) => {
            [$($case(&cluster).map(|outcome| (stringify!($case), outcome)).boxed_local()),*]
        };
    }
    let outcomes = join_all(cases![
        growth::an_old_pod_that_crashes_does_not_stop_it,
        growth::a_rollout_stuck_on_a_bad_image_does_not_stop_it,
        growth::the_default_ceiling_is_twice_what_someone_else_set,
        limits::a_broken_max_cores_keeps_the_last_budget,
        limits::a_failed_read_of_the_metrics_api_keeps_the_hold,
        limits::a_corrected_scale_up_by_hand_stands,
        limits::a_scale_up_while_the_scaler_is_down_stands,
        limits::a_scale_up_past_max_replicas_stands_with_a_warning,
        limits::silent_pods_are_noticed_on_a_node_whose_clock_is_fast,
        limits::start_up_is_timed_on_a_node_whose_clock_is_slow,
        holds::a_caller_scaled_to_zero_takes_its_load_away,
        holds::a_deleted_caller_leaves_a_warning_on_its_callee,
        holds::a_small_caller_that_crashes_holds_nothing,
        holds::a_paused_deployment_with_an_edited_template_shrinks,
        holds::one_that_lasts_becomes_a_warning,
    ]);
    let failures =
        outcomes.await.into_iter().filter_map(|(case, it)| Some(format!("{case}: {:#}", it.err()?)));
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
