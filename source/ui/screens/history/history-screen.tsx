import {type ReactNode, useMemo} from 'react';
import {historyCommand} from '../../../api/history.js';
import {curvesForJson} from '../../../runs/curves.js';
import type {History} from '../../../runs/history/result.js';
import {jobArguments} from '../../../watch/jobs/arguments.js';
import {hasEnded} from '../../../watch/jobs/job.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {JobProgress} from '../../components/job-status.js';
import {Tabs, tabKeys} from '../../components/tabs.js';
import {useCycle, useServices} from '../../context.js';
import {useOwnJob} from '../../hooks/loading.js';
import type {Binding} from '../../input/keymap.js';
import type {Store} from '../../store.js';
import {optionsForRun} from '../../targets.js';
import {CurvesTab} from './curves.js';
import {FindingsSummary, FindingsTab} from './findings.js';
import {HeatMapPage} from './heat-map.js';

const tabs = ['Curves', 'Layers', 'Findings'] as const;

export function historyKey(store: Store, run: RunSnapshot | undefined): Binding {
	return {
		keys: ['h'],
		help: 'history: curves, layers, and when it went wrong',
		hint: 'history',
		disabled: run?.rows.length ? undefined : 'There is no checkpoint yet.',
		run() {
			store.open(<HistoryScreen run={run!}/>);
		},
	};
}

/** How a run has changed from save to save. Its job reports the history so far as it reads the saves. */
function HistoryScreen({run}: {run: RunSnapshot}): ReactNode {
	const {watch} = useServices();
	const argv = jobArguments(historyCommand, {dir: run.root, partial: true}, optionsForRun(watch.options, run));
	const job = useOwnJob({kind: 'history', subject: run.name, argv, reads: []});
	const known = useMemo(() => historyFromLog(run), [run]);
	const history = job?.results.at(-1) as History | undefined ?? known;
	const [tab, turn] = useCycle('tab', tabs);
	const header = (
		<>
			<Tabs names={tabs} selected={tab} note={<FindingsSummary history={history}/>}/>
			{job && hasEnded(job) && job.state !== 'done' && <JobProgress job={job}/>}
		</>
	);
	const frame = {title: `history of ${run.name}`, header, frameKeys: [tabKeys(tabs, turn)]};

	if (tab === 'Curves') {
		return <CurvesTab frame={frame} history={history}/>;
	}

	return tab === 'Layers'
		? <HeatMapPage frame={frame} history={history} rows={history.layers}/>
		: <FindingsTab frame={frame} history={history}/>;
}

/** What the watcher knows already. It is shown until the job first reports, which may have to wait for a save. */
function historyFromLog({root, logFiles, curves, rows}: RunSnapshot): History {
	const nothing = {saves: [], layers: [], findings: [], last_good: null, resume: null};
	return {dir: root, logs: [...logFiles], curves: curvesForJson(curves), unread: rows.length, ...nothing};
}
