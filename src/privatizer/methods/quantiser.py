"""Choosing codes that keep the estimates of what is wanted and overlap in what is hidden.

The objective is the mean cost of a record in its code, plus λ times the mismatch between the hidden
classes' code shares. Costs are linear in the estimates, and so are the shares. So at the optimum a
record takes the code with the least cost + Σ_s price[code, s] · p(s|x)/p(s), and the prices solve
a smooth convex problem. Lloyd's algorithm alternates with that problem as the temperature falls.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from privatizer.networks.coder import dither

DECISION_WEIGHT = 5.0
"""The cost of a wrong decision, beside the log-loss that makes the scores graded."""
HOTTEST, COLDEST = 0.1, 0.006
USUAL_STAKE, LEAST_STAKE = 0.5, 0.005
"""Where less cost can be saved, as with a rare label, costs are scaled up to suit the heats."""
FREQUENCY = 5.0
TIE, MOST_TIES = 2e-5, 0.002
"""A device's rounding may reorder costs this close, so few records may have them."""
MOST_EVALUATIONS = 100
ROUGH, FINE = 0.01, 0.001
"""How far the shares may lie from the optimum's while the codes still move, and at the end."""
FEWEST_MEMBERS = 20
"""No code may describe fewer training records than this."""


@dataclass(frozen=True)
class Problem:
    """The cached estimates, one column a record."""

    kept: Tensor
    """Kept classes × N probabilities."""
    hidden: Tensor
    """Hidden classes × N probabilities. An attribute's sum to 0 where a record has no secret."""
    hidden_sizes: list[int]
    content: Tensor
    """Components × N, scaled so that squared distance is a cost."""
    weights: Tensor
    """N, summing to 1."""
    decision_costs: list[Tensor]
    """For each kept attribute, decided class × true class."""
    importance: Tensor
    """How much each hidden class's mismatch counts."""
    sampling_variance: float
    """1 / held-out records a class: a mismatch below this noise is cheap, as it is in the proof."""
    groups: Tensor
    """N: a code's members count once for each of these."""

    @property
    def stake(self) -> float:
        """How much less a record costs in a code of its own than in one that all share."""

        def least_cost(kept: Tensor) -> Tensor:
            blocks = kept.split([len(table) for table in self.decision_costs]) if len(kept) else ()
            wrong = [
                (t @ block).amin(0) for t, block in zip(self.decision_costs, blocks, strict=True)
            ]
            return DECISION_WEIGHT * sum(wrong) + torch.special.entr(kept).sum(0)

        shared, own = least_cost(self.kept @ self.weights[:, None]), least_cost(self.kept)
        return float(shared - own @ self.weights + self.content.square().sum(0) @ self.weights)

    @property
    def prior(self) -> Tensor:
        return (self.hidden @ self.weights).clamp(min=1e-9)


@dataclass(frozen=True)
class Codebook:
    kept: Tensor
    """K × kept classes: each code's mean probabilities."""
    content: Tensor
    """K × components."""
    prices: Tensor
    """K × hidden classes."""
    waves: Tensor
    """K × (kept + hidden classes): the frequencies of the dither. K × 0 if there is none."""

    def __len__(self) -> int:
        return len(self.kept)

    def select(self, codes: Tensor) -> "Codebook":
        return Codebook(
            self.kept[codes], self.content[codes], self.prices[codes], self.waves[codes]
        )


class Quantiser:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.wanted = torch.cat([problem.kept, problem.content])
        self.unit = min(1, max(problem.stake, LEAST_STAKE) / USUAL_STAKE)
        self.estimates = torch.cat([problem.kept, problem.hidden])
        blocks = problem.prior.split(problem.hidden_sizes)
        anyone = torch.block_diag(*(torch.ones(len(b), len(b)) / b.sum() for b in blocks))
        self.contrasts = torch.diag(1 / problem.prior) - anyone
        self.ratios = self.contrasts @ problem.hidden
        """p(s|x) / p(s) − 1: a record's part in a class's shares, less its part in everyone's."""
        self.weighted = (self.ratios * problem.weights).T.contiguous()

    def start(self, size: int, penalty: float) -> Codebook:
        """A codebook from scratch: k-means++ on what the secret does not explain, then cooling."""
        ratios, points = self.ratios.double(), self.wanted.double()
        gram = ratios @ ratios.T + 1e-3 * ratios.shape[1] * torch.eye(len(ratios))
        points = (points - torch.linalg.solve(gram, ratios @ points.T).T @ ratios).float()
        nearest, closeness = torch.ones(points.shape[1]), []
        for _ in range(size):
            seed = torch.multinomial(nearest * self.problem.weights + 1e-20, 1)
            closeness.append(-(points - points[:, seed]).square().sum(0))
            nearest = torch.minimum(nearest if closeness[1:] else -closeness[0], -closeness[-1])
        shares = (torch.stack(closeness) / 0.01).softmax(0)
        book = self._centred(shares, torch.zeros(size, len(self.ratios)))
        return self._cool(book, penalty, np.geomspace(HOTTEST, COLDEST, 14), revive=9)

    def adjust(self, book: Codebook, penalty: float) -> Codebook:
        """The codebook for another λ, from one nearby."""
        return self._cool(book, penalty, np.geomspace(4 * COLDEST, COLDEST, 3), revive=0)

    def head(self, book: Codebook) -> tuple[Tensor, Tensor]:
        """The weight and bias that score codes from [kept, hidden, content] estimates."""
        slope, offset = self._cost_map(book)
        kept, content = slope.split([len(self.problem.kept), len(self.problem.content)], 1)
        weight = torch.cat([kept, book.prices @ self.contrasts, content], 1)
        return -weight.T.contiguous(), -offset

    def settle(self, book: Codebook) -> tuple[Codebook, Tensor]:
        """Drop codes with too few members. Returns the rest, and each record's code."""
        while True:
            codes = _cheapest(self._costs(book) + book.prices @ self.ratios)
            pairs = (self.problem.groups * len(book) + codes).unique()
            members = torch.bincount(pairs % len(book), minlength=len(book))
            if members.min() >= FEWEST_MEMBERS or len(book) == 1:
                return book, codes
            book = book.select(torch.arange(len(book)) != members.argmin())

    def means(self, codes: Tensor, size: int) -> Codebook:
        return self._centred(self.indicators(codes, size), torch.zeros(size, 0))

    def loss(self, codes: Tensor, size: int) -> float:
        costs = self._costs(self.means(codes, size))
        return float(costs.gather(0, codes[None])[0] @ self.problem.weights)

    def class_shares(self, codes: Tensor, size: int) -> Tensor:
        """Hidden classes × K: the estimated share of each class that gets each code."""
        mass = self.problem.hidden * self.problem.weights
        return mass @ self.indicators(codes, size).T / self.problem.prior[:, None]

    @staticmethod
    def indicators(codes: Tensor, size: int) -> Tensor:
        return (torch.arange(size)[:, None] == codes).float()

    def _cool(self, book: Codebook, penalty: float, heats: np.ndarray, revive: int) -> Codebook:
        for i, heat in enumerate(heats[:-1].tolist()):
            prices, shares = self._prices(self._costs(book), book.prices, penalty, heat, ROUGH)
            book = self._centred(shares, prices)
            if i < revive:
                book = self._revived(book, shares)
        return self._hardened(book, penalty, float(heats[-1]))

    def _hardened(self, book: Codebook, penalty: float, heat: float) -> Codebook:
        """The last prices, under which hard assignments should overlap as well as soft ones.

        Where the estimates are nearly certain, many records are almost alike. Soft shares split
        such a crowd between codes, and a hard rule moves it whole. A dither then splits it.
        """
        plain, found = self._costs(book), []
        for step in range(3):
            if step == 1:
                waves = torch.randn(len(book), len(self.estimates)) / len(self.estimates) ** 0.5
                book = replace(book, waves=FREQUENCY * waves)
            costs = self._costs(book)
            prices, soft = self._prices(costs, book.prices, penalty, heat / 3**step, FINE)
            book, priced = replace(book, prices=prices), costs + prices @ self.ratios
            tied = (priced < priced.amin(0) + TIE).sum(0) > 1
            fragile = tied.float().mean().item() > MOST_TIES
            hard = self.indicators(_cheapest(priced), len(book))
            mismatch = self._size(hard @ self.weighted)
            cost = float((plain * hard).sum(0) @ self.problem.weights)
            found.append((fragile, cost + 2 * penalty * mismatch, book))
            if not fragile and mismatch <= self._size(soft @ self.weighted) + FINE:
                break
        return min(found, key=lambda option: option[:2])[2]

    def _size(self, mismatch: Tensor) -> float:
        """Of K × hidden classes differences between shares, on the scale of a leak."""
        return float((mismatch.abs() @ self.problem.importance).sum()) / 2

    def _cost_map(self, book: Codebook) -> tuple[Tensor, Tensor]:
        """Costs are slope @ [kept, content] + offset, up to a term that no code changes."""
        tables = self.problem.decision_costs
        blocks = book.kept.split([len(table) for table in tables], 1) if tables else ()
        kept = [
            DECISION_WEIGHT * table[(block @ table.T).argmin(1)] - block.clamp(min=1e-4).log()
            for block, table in zip(blocks, tables, strict=True)
        ]
        slope, offset = torch.cat([*kept, -2 * book.content], 1), book.content.square().sum(1)
        return slope / self.unit, offset / self.unit

    def _costs(self, book: Codebook) -> Tensor:
        slope, offset = self._cost_map(book)
        costs = torch.addmm(offset[:, None], slope, self.wanted)
        return costs + dither(book.waves, self.estimates) if book.waves.numel() else costs

    def _centred(self, shares: Tensor, prices: Tensor) -> Codebook:
        mass = shares * self.problem.weights + 1e-14
        means = mass @ self.wanted.T / mass.sum(1, keepdim=True)
        kept, content = means.split([len(self.problem.kept), len(self.problem.content)], 1)
        return Codebook(kept, content, prices, torch.zeros(len(kept), 0))

    def _revived(self, book: Codebook, shares: Tensor) -> Codebook:
        """Each starved code takes over half of one of the most varied codes."""
        mass = shares @ self.problem.weights
        starved = torch.nonzero(mass < max(0.1 / len(book), FEWEST_MEMBERS / shares.shape[1]))[:, 0]
        if not len(starved):
            return book
        means = torch.cat([book.kept, book.content], 1)
        spread = shares @ (self.wanted.square().sum(0) * self.problem.weights)
        spread -= mass * means.square().sum(1)
        shares, prices = shares.clone(), book.prices.clone()
        for code, donor in zip(starved, spread.argsort(descending=True), strict=False):
            member = self.wanted[:, torch.multinomial(shares[donor] + 1e-20, 1)[0]]
            direction = member - means[donor]
            side = direction @ self.wanted > direction @ means[donor]
            shares[code], shares[donor] = shares[donor] * side, shares[donor] * ~side
            prices[code] = prices[donor]
        return self._centred(shares, prices)

    def _prices(
        self, costs: Tensor, prices: Tensor, penalty: float, heat: float, tolerance: float
    ) -> tuple[Tensor, Tensor]:
        """Improve the prices by L-BFGS on the dual. Returns them, and the K × N soft shares."""
        weights, importance, weighted = self.problem.weights, self.problem.importance, self.weighted
        logits = (costs.amin(0) - costs) / heat

        def assign(prices: Tensor) -> tuple[Tensor, float]:
            scores = torch.addmm(logits, prices, self.ratios, alpha=-1 / heat)
            top = scores.amax(0)
            total = scores.sub_(top).clamp_(min=-30).exp_().sum(0)
            return scores.div_(total), heat * float((top + total.log()).double() @ weights.double())

        shares = assign(prices)[0]
        # Reweighting by the present mismatch turns the squares into the proof's sum of norms.
        noise = (shares @ weights + 1e-4) * self.problem.sampling_variance
        norms = ((shares @ weighted).square() @ importance + noise).sqrt()
        ridge = norms[:, None] / (penalty * importance)
        scale = (ridge + (shares * (1 - shares)) @ (weighted * self.ratios.T) / heat).rsqrt()

        def dual(step: np.ndarray) -> tuple[float, np.ndarray]:
            trial = prices + scale * torch.from_numpy(step).float().view_as(prices)
            shares, value = assign(trial)
            residual = ridge * trial - shares @ weighted
            value += float((ridge * trial.square()).sum()) / 2
            # L-BFGS stops at a zero gradient. Its own tolerance would depend on `scale`.
            gradient = scale * residual * (self._size(residual) > tolerance)
            return value, gradient.double().numpy().ravel()

        options = {"maxfun": MOST_EVALUATIONS, "gtol": 0, "ftol": 0}
        step = minimize(
            dual, np.zeros(prices.numel()), jac=True, method="L-BFGS-B", options=options
        )
        prices = prices + scale * torch.from_numpy(step.x).float().view_as(prices)
        return prices, assign(prices)[0]


def _cheapest(costs: Tensor) -> Tensor:
    return costs.T.contiguous().argmin(1)
