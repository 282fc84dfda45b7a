//! Runs network boot for as long as there is a provisioning network, and not otherwise.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use muster_model::{
    boot::{Images, Provisioning},
    machine::Mac,
};
use tokio::{
    sync::{mpsc, watch},
    task::{JoinSet, spawn_blocking},
    time::{MissedTickBehavior, interval, sleep},
};

use crate::{
    clock,
    control::Control,
    drivers::{
        boot_http::{self, Question},
        dnsmasq::{Answer, Dnsmasq, Held},
        images::Store,
        loaders::Loaders,
    },
    error::Result,
    listen,
    state::State,
};

const TICK: Duration = Duration::from_secs(1);
const RESTART_PAUSE: Duration = Duration::from_secs(3);
/// A port that gets no address asks again every few seconds.
const FULL_RANGE_ALERT_PAUSE: Duration = Duration::from_secs(3600);
/// A restart cuts off TFTP transfers, so the nodes that join by token within this time share one.
const JOINS_PAUSE: Duration = Duration::from_secs(10);
const MAX_QUESTIONS: usize = 256;

pub async fn run(control: Arc<Control>) -> anyhow::Result<()> {
    let (wanted, dnsmasq) = watch::channel(None);
    let (questions, asked) = mpsc::channel(MAX_QUESTIONS);
    tokio::select! {
        ended = follow_state(&control, wanted) => ended,
        ended = keep_serving(&control, dnsmasq.clone(), questions) => ended,
        () = answer(&control, dnsmasq, asked) => Ok(()),
    }
}

/// Also for a standby, whose last run may have led.
pub async fn stop_leftover(state_dir: &Path) -> io::Result<()> {
    Dnsmasq::stop_leftover(&dnsmasq_folder(state_dir)?).await;
    Ok(())
}

fn dnsmasq_folder(state_dir: &Path) -> io::Result<PathBuf> {
    std::path::absolute(state_dir.join("dnsmasq"))
}

type Wanted = Option<Arc<Dnsmasq>>;

async fn wanted_dnsmasq(control: &Control, folder: &Path) -> Result<Wanted> {
    let read = |state: &State| Ok(state.provisioning().map(|it| (declared(state, it), it.clone())));
    let Some((fixed, network)) = control.hub.read(read).await? else { return Ok(None) };
    let loaders = Loaders::find(&control.settings.state_dir, &network);
    let with_own_disk = match loaders.may_be_signed() {
        true => control.hub.read(|state| Ok(state.ports_with_own_disk())).await?,
        false => Default::default(),
    };
    Ok(Some(Arc::new(Dnsmasq { folder: folder.into(), network, fixed, with_own_disk, loaders })))
}

fn declared(state: &State, network: &Provisioning) -> BTreeMap<Ipv4Addr, Vec<Mac>> {
    (state.intent.resources.machines.values())
        .filter_map(|machine| Some((machine.address?, machine.macs.clone())))
        .filter(|(address, macs)| network.holds(*address) && !macs.is_empty())
        .collect()
}

/// Where two records name one address, the later boot has it.
fn held_addresses(state: &State) -> Held {
    let boots = state.node_records().values().filter_map(|record| match record.peer? {
        IpAddr::V4(address) => Some((address, record.booted.as_ref()?)),
        IpAddr::V6(_) => None,
    });
    let mut boots: Vec<_> = boots.collect();
    boots.sort_by_key(|(_, boot)| boot.at);
    boots.into_iter().map(|(address, boot)| (address, boot.mac)).collect()
}

async fn follow_state(control: &Arc<Control>, wanted: watch::Sender<Wanted>) -> anyhow::Result<()> {
    let folder = dnsmasq_folder(&control.settings.state_dir)?;
    let store = Store::in_state_dir(&control.settings.state_dir);
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut up_to_date = Instant::now();
    loop {
        ticks.tick().await;
        let Ok(new) = wanted_dnsmasq(control, &folder).await else { break };
        wanted.send_if_modified(|running| {
            let is_changed = *running != new;
            let both = running.as_ref().zip(new.as_ref());
            let can_wait = is_changed && both.is_some_and(|(old, new)| new.only_adds_disks_to(old));
            if can_wait && up_to_date.elapsed() < JOINS_PAUSE {
                return false;
            }
            (*running, up_to_date) = (new.clone(), Instant::now());
            is_changed
        });
        if new.is_none() {
            continue;
        }
        let store = store.clone();
        let listed = spawn_blocking(move || store.list()).await?;
        let images: Option<Images> = (listed.inspect_err(|error| tracing::warn!("{error:#}")).ok())
            .map(|all| {
                all.iter().map(|stored| (stored.image.clone(), stored.contents())).collect()
            });
        control.hub.tell(move |state| {
            images.into_iter().for_each(|images| state.set_images(images));
            state.tickets.forget_expired(clock::now());
        });
    }
    Ok(())
}

/// A new declaration restarts dnsmasq, but no download.
async fn keep_serving(
    control: &Arc<Control>,
    mut wanted: watch::Receiver<Wanted>,
    questions: mpsc::Sender<Question>,
) -> anyhow::Result<()> {
    let address_of = |it: &Wanted| it.as_ref().map(|it| (it.network.address, it.network.http_port));
    loop {
        let first = wanted.wait_for(Option::is_some).await?.clone();
        let address = address_of(&first);
        let served = serve(control, first.expect("waited for"), wanted.clone(), questions.clone());
        let problem = tokio::select! {
            ended = served => ended.err().map(|error| format!("{error:#}")),
            _ = wanted.wait_for(|wanted| address_of(wanted) != address) => None,
        };
        if let Some(problem) = problem {
            control.hub.tell(|state| state.set_boot_problem(Some(problem)));
            sleep(RESTART_PAUSE).await;
        }
    }
}

async fn serve(
    control: &Arc<Control>,
    first: Arc<Dnsmasq>,
    wanted: watch::Receiver<Wanted>,
    questions: mpsc::Sender<Question>,
) -> anyhow::Result<()> {
    let (address, grpc) = (SocketAddr::from(first.http_address()), control.settings.listen);
    ensure!(
        grpc.port() != 0 && (grpc.ip().is_unspecified() || grpc.ip() == address.ip()),
        "nodes enrol at a fixed port of {}, but the server has --listen {grpc}",
        address.ip()
    );
    let listener = listen::bind(address).context(
        "the provisioning interface must have the Network's address, and a free http_port",
    )?;
    let store = Store::in_state_dir(&control.settings.state_dir);
    let (own, loaders) = (first.network.own_subnet(), Dnsmasq::tftp_root(&first.folder));
    let http = boot_http::serve(listener, own, loaders, grpc.port(), store, questions);
    tokio::select! {
        ended = http => Ok(ended?),
        ended = supervise_dnsmasq(control, wanted) => ended,
    }
}

async fn supervise_dnsmasq(
    control: &Control,
    mut wanted: watch::Receiver<Wanted>,
) -> anyhow::Result<()> {
    let hub = &control.hub;
    let mut alerted: Option<Instant> = None;
    loop {
        let Some(dnsmasq) = wanted.borrow_and_update().clone() else { return Ok(()) };
        let held = hub.read(|state| Ok(held_addresses(state))).await?;
        let running = dnsmasq.run(&held, |mac, answer| match answer {
            Answer::Given => hub.tell(move |state| state.note_dhcp(mac)),
            Answer::RangeIsFull => {
                hub.tell(move |state| state.note_no_address(mac));
                if alerted.is_none_or(|at| at.elapsed() >= FULL_RANGE_ALERT_PAUSE) {
                    alerted = Some(Instant::now());
                    hub.tell(move |state| state.alert_of_full_range(mac));
                }
            }
        });
        let changed = async {
            tokio::select! {
                changed = wanted.changed() => return changed,
                () = sleep(TICK) => hub.tell(|state| state.set_boot_problem(None)),
            }
            wanted.changed().await
        };
        tokio::select! {
            Err(error) = running => {
                hub.tell(move |state| state.set_boot_problem(Some(format!("{error:#}"))));
                sleep(RESTART_PAUSE).await;
            }
            changed = changed => changed?,
        }
    }
}

async fn answer(
    control: &Arc<Control>,
    wanted: watch::Receiver<Wanted>,
    mut asked: mpsc::Receiver<Question>,
) {
    let mut answering = JoinSet::new();
    while let Some(question) = asked.recv().await {
        while answering.try_join_next().is_some() {}
        if answering.len() >= MAX_QUESTIONS {
            answering.join_next().await;
        }
        let (hub, dnsmasq) = (control.hub.clone(), wanted.borrow().clone());
        answering.spawn(async move {
            let (Question::Image { mac, peer, .. } | Question::Ticket { mac, peer, .. }) = question;
            let lookup = spawn_blocking(move || {
                dnsmasq.is_some_and(|dnsmasq| dnsmasq.is_address_of(mac, peer))
            });
            let is_its_address = lookup.await.unwrap_or(false);
            let check = move |state: &mut State| match is_its_address {
                true => Ok(()),
                false => Err(state.refuse_address(mac, peer)),
            };
            match question {
                Question::Image { reply, .. } => {
                    let image = hub.write(move |state| {
                        check(state)?;
                        Ok(state.choose_image(mac)?.map(|image| (image, state.console_of(mac))))
                    });
                    reply.send(told(image.await)).ok();
                }
                Question::Ticket { image, may_run_jobs, reply, .. } => {
                    let ticket = hub.write(move |state| {
                        check(state)
                            .and_then(|()| state.issue_ticket(mac, peer, image, may_run_jobs))
                    });
                    reply.send(told(ticket.await)).ok();
                }
            }
        });
    }
}

fn told<T>(answer: Result<T>) -> Result<T, String> {
    answer.map_err(|why| why.to_string()).inspect_err(|why| tracing::debug!("boot refused: {why}"))
}
