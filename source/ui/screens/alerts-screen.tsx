import {Box, Text} from 'ink';
import type {ReactNode} from 'react';
import type {Alert} from '../../runs/alerts.js';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {TextPage} from '../components/page.js';
import {Notes, Paragraph} from '../components/text.js';
import {type Services, useServices} from '../context.js';
import {useSnapshot} from '../hooks/snapshot.js';
import type {Binding} from '../input/keymap.js';
import type {Store} from '../store.js';
import {lastGoodTarget} from '../targets.js';
import {styles} from '../theme.js';
import {checkpointActions} from './checkpoints/actions.js';

export function alertsKey(store: Store, alerts: readonly Alert[]): Binding {
	return {
		keys: ['!'],
		help: 'every alert in full, and the logs that are read',
		hint: alerts.length > 0 ? 'alerts' : undefined,
		run() {
			store.open(<AlertsScreen/>);
		},
	};
}

/** `alert` is the most urgent one whose last good save has no pin. It is missing while the key cannot be used. */
type PinOffer = {key: Binding; alert?: Alert};

/** The key that pins the last good save before a trouble. It never releases a pin, and leaves the marks alone. */
export function offerPin(services: Services, runs: readonly RunSnapshot[], alerts: readonly Alert[]): PinOffer {
	const named = alerts.flatMap(alert => {
		const target = lastGoodTarget(runs, alert);
		return target ? [{alert, target}] : [];
	});
	const {alert, target} = named.find(each => each.target.pin !== 'kept') ?? {};
	const done = named[0] ? `${named[0].target.label} is pinned already.` : 'No alert names a last good save.';
	const {pin} = checkpointActions(services, target ? [{...target, pin: undefined}] : [], {keepsMarks: true});
	const disabled = target ? pin.disabled : done;
	return {
		key: {...pin, keys: ['P'], help: 'pin the last good save that an alert names', hint: undefined, disabled},
		alert: disabled === undefined ? alert : undefined,
	};
}

function AlertsScreen(): ReactNode {
	const alerts = useSnapshot(snapshot => snapshot.alerts);
	const runs = useSnapshot(snapshot => snapshot.runs);
	const offer = offerPin(useServices(), runs, alerts);
	const ofEachRun = (sentencesOf: (run: RunSnapshot) => Array<string | undefined>): string[] => runs.flatMap(run =>
		sentencesOf(run).flatMap(text => text === undefined ? [] : `${runs.length > 1 ? `${run.name}: ` : ''}${text}`));

	return (
		<TextPage hasAlerts title='alerts' frameKeys={[{...offer.key, hint: offer.alert && 'pin'}]}>
			{alerts.length === 0 && <Text dimColor>There is no alert.</Text>}
			{alerts.map((alert, index) => {
				const target = lastGoodTarget(runs, alert);
				return (
					<Box key={index} flexDirection='column'>
						<Paragraph bullet='▲' style={styles.bad}>{alert.message}</Paragraph>
						{target?.pin === 'kept' && <Paragraph bullet=' '>{`${target.label} is pinned.`}</Paragraph>}
						{alert === offer.alert && <Paragraph bullet=' '>{`P pins ${target!.label}.`}</Paragraph>}
					</Box>
				);
			})}
			<Notes variant='warning' messages={ofEachRun(run => [...oddSavesOf(run), run.logProblem])}/>
			<Notes variant='info' messages={ofEachRun(run => [run.orderNote, describeLogFiles(run)])}/>
		</TextPage>
	);
}

// For each run. Without a limit, one dead tensor would be listed for every later save.
const mostOddSaves = 10;

/** An anomaly is an alert only for a few saves, but its row stays yellow. */
function oddSavesOf({rows, alerts}: RunSnapshot): string[] {
	const alerted = new Set(alerts.map(({row}) => row?.save.path));
	const odd = rows.filter(({save, anomaly}) => anomaly !== undefined && !alerted.has(save.path));
	return odd.slice(0, mostOddSaves).map(({save, anomaly}) => `${save.name}: ${anomaly}`);
}

function describeLogFiles({logFiles}: RunSnapshot): string {
	return logFiles.length > 0 ? `The log is read from\n${logFiles.join('\n')}` : 'No log was found. --logs names one.';
}
