//! Carries out the planner's reboots, power-ons, power cycles and boot overrides.

use std::{sync::Arc, time::Duration};

use muster_plan::PowerOrder;
use tokio::time::sleep;

use crate::{
    clock,
    control::Control,
    drivers::bmc::{Action, Bmcs, Pxe, Target},
    operations::machines::power::carry_out,
};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(control: Arc<Control>) -> anyhow::Result<()> {
    loop {
        let reboots = control.hub.read(|state| {
            state.send_reboots();
            Ok(())
        });
        reboots.await.ok();
        let taken = control.hub.write(|state| Ok((state.take_power_orders(), state.bmcs.clone())));
        if let Ok((orders, bmcs)) = taken.await {
            for (target, order) in orders {
                tokio::spawn(obey(control.clone(), bmcs.clone(), target, order));
            }
        }
        sleep(PAUSE).await;
    }
}

async fn obey(control: Arc<Control>, bmcs: Bmcs, target: Target, order: PowerOrder) {
    let name = target.machine.clone();
    match order {
        PowerOrder::On { pxe } => {
            let action = Action::On(if pxe { Pxe::Preferred } else { Pxe::No });
            let answer = carry_out(&control, &bmcs, &target, action).await;
            control.hub.tell(move |state| state.note_power_on(&name, answer));
        }
        PowerOrder::Cycle => {
            let action = Action::Cycle(Pxe::Preferred);
            if let Err(error) = carry_out(&control, &bmcs, &target, action).await {
                control.hub.tell(move |state| state.boots_mut().note_obstacle(&name, error));
            }
        }
        PowerOrder::CycleIfOn => {
            let (found, asked) = (bmcs.act(&target, Action::Status).await, name.clone());
            let stands = control.hub.write(move |state| Ok(state.confirm_restart(&asked, found)));
            if stands.await == Ok(true)
                && let Err(error) =
                    carry_out(&control, &bmcs, &target, Action::Cycle(Pxe::Preferred)).await
            {
                control.hub.tell(move |state| _ = state.confirm_restart(&name, Err(error)));
            }
        }
        PowerOrder::CycleToMend { pxe } => {
            let action = Action::Cycle(if pxe { Pxe::Preferred } else { Pxe::No });
            if let Err(error) = carry_out(&control, &bmcs, &target, action).await {
                control.hub.tell(move |state| state.boots_mut().note_failed_cycle(&name, error));
            }
        }
        PowerOrder::RenewOverride => {
            let warning = bmcs.renew_override(&target).await;
            control.hub.tell(move |state| {
                state.boots_mut().note_renewal(&name, clock::now());
                if let Some(warning) = warning {
                    state.note_bmc_warning(&target, &warning);
                }
            });
        }
    }
}
