from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from recipes.brain.heads import HeadBatches
from recipes.glioma import lesions, training
from recipes.glioma.batches import IGNORED, GliomaBatches, _find_hidden_enhancement, _find_indeterminate_blood
from recipes.glioma.card import CARD
from recipes.glioma.exams import AMBIGUOUS, Exam, get_fold, harmonize_labels
from recipes.glioma.patches import PatchSampler
from recipes.mri.cases import SEQUENCES, Case
from recipes.mri.volume_generator import VolumeGenerator

from oncoslice.models.store import open_model
from oncoslice.models.weights import save_model
from oncoslice.networks.registry import build_network
from oncoslice.training.trainer import Schedule


@pytest.fixture(scope="module")
def exam(patient):
    images = np.stack([sitk.GetArrayFromImage(patient[name]) for name in SEQUENCES])
    return Exam("phantom-tp1", images, sitk.GetArrayFromImage(patient["truth"]))


@pytest.fixture(scope="module")
def preop_exam(exam):
    return Exam("phantom", exam.images, np.where(exam.labels == 4, 1, exam.labels).astype(np.uint8))


@pytest.mark.parametrize("recipe", ["glioma", "brain"])
def test_batches_are_seeded_finite_and_labeled(preop_exam, recipe):
    if recipe == "glioma":
        batches, channel_counts = (
            GliomaBatches([preop_exam], 6, 48, torch.device("cpu")),
            (len(CARD.channels), 4),
        )
    else:
        case = Case(preop_exam.images, preop_exam.labels)
        batches, channel_counts = HeadBatches([case], 6, 48, torch.device("cpu")), (1, 1)
    torch.manual_seed(3)
    inputs, targets = batches(0)
    torch.manual_seed(3)
    assert torch.equal(inputs, batches(0)[0])
    assert [inputs.shape, targets.shape] == [(6, count, 48, 48, 48) for count in channel_counts]
    assert inputs.isfinite().all() and targets.any()
    assert (targets[:, 1:3] <= targets[:, :1]).all()


@pytest.mark.parametrize("has_flair", [True, False])
def test_infiltration_is_labeled_only_where_a_flair_shows_it(preop_exam, has_flair):
    images = preop_exam.images * np.reshape([1, 1, has_flair, 1], (4, 1, 1, 1))
    torch.manual_seed(0)
    sampler = PatchSampler([replace(preop_exam, images=images)], torch.device("cpu"))
    patches = sampler.sample_hosts(VolumeGenerator(4, 32, torch.device("cpu")).get_coordinates() - 16)
    whole, flair = patches.whole.clone(), patches.images[:, 2:3].clone()
    lesions.synthesize_infiltration(patches)
    added = patches.whole - whole > 0.5
    assert added.any() == has_flair
    assert (patches.images[:, 2:3] - flair)[added].sum() >= 0.1 * added.sum()


def test_blood_labeled_as_enhancing_becomes_ambiguous(exam):
    blood = (exam.labels == 4) & (exam.images[1] > 580)
    labels = harmonize_labels(Exam(exam.name, exam.images, np.where(blood, 3, exam.labels)))
    assert np.mean(labels[blood] == AMBIGUOUS) > 0.95
    assert np.mean(labels[exam.labels == 3] == 3) > 0.95


def test_ignored_voxels_have_no_gradient():
    logits, targets = torch.zeros(1, 4, 4, 4, 4, requires_grad=True), torch.ones(1, 4, 4, 4, 4)
    targets[:, :, :2] = IGNORED
    training.compute_loss(logits, targets).backward()
    assert not logits.grad[:, :, :2].any() and (logits.grad[:, :, 2:] < 0).all()


def test_folds_are_split_by_patient():
    assert {get_fold(f"MU-0003-tp{index}") for index in (1, 2, 5)} == {0}
    assert {get_fold(f"MU-0006-tp{index}") for index in (2, 4, 5, 6)} == {1}
    assert get_fold("BraTS2021_00006") is None


def test_training_never_reads_a_held_out_exam(preop_exam, tmp_path):
    exams = [preop_exam, Exam("MU-0003-tp1", None, None)]
    training.train_model(exams, [0], open_model(CARD.name), Schedule(steps=1), tmp_path, 2, 32)
    assert (tmp_path / CARD.name / "weights.safetensors").is_file()


def test_new_input_channel_and_larger_widths_do_not_change_the_initial_network(tmp_path):
    options = CARD.network.options | {"in_channels": len(CARD.inputs), "widths": [8, 16, 16, 24]}
    card = replace(CARD.with_preprocessing(subtraction=None), network=replace(CARD.network, options=options))
    source = build_network("compact", options).eval()
    torch.nn.init.normal_(source.head.weight)
    network = training.load_initial_network(save_model(tmp_path, card, source.state_dict())).eval()
    inputs = torch.randn(2, len(CARD.channels), 16, 16, 16)
    assert torch.allclose(network(inputs), source(inputs[:, :-1]), atol=1e-3)


def test_vessels_enhance_outside_the_core_and_change_no_label(preop_exam):
    torch.manual_seed(0)
    sampler = PatchSampler([preop_exam], torch.device("cpu"))
    patches = sampler.sample_donors(VolumeGenerator(4, 32, torch.device("cpu")).get_coordinates() - 16)
    before = {name: tensor.clone() for name, tensor in vars(patches).items()}
    lesions.synthesize_vessels(patches)
    change = patches.images[:, :1] - before.pop("images")[:, :1]
    assert 0 < (change > 0.3).float().mean() < 0.05
    assert not change[patches.core == 1].any()
    assert all(torch.equal(tensor, getattr(patches, name)) for name, tensor in before.items())


def test_enhancing_target_is_ignored_without_contrast_or_with_negative_subtraction():
    t1ce, subtraction = torch.tensor([[1, 1, 0.1, 1], [1, 0, 1, -1]]).view(2, 4, 1, 1, 1, 1)
    is_hidden = _find_hidden_enhancement(torch.ones_like(t1ce), t1ce, subtraction)
    assert is_hidden.flatten().tolist() == [False, False, True, True]


@pytest.mark.parametrize("has_t1", [True, False])
def test_bright_cavity_lining_is_ignored_only_without_t1(has_t1):
    generator = VolumeGenerator(1, 48, torch.device("cpu"))
    radius = (generator.get_coordinates() - 24).norm(dim=1, keepdim=True)
    cavity = (radius < 20).float()
    is_ignored = _find_indeterminate_blood(generator, cavity, torch.cat([2 * cavity, cavity * has_t1], 1))
    assert is_ignored[(radius > 17) & (radius < 19)].all() != has_t1
    assert not is_ignored[(radius < 12) | (radius > 20)].any()


def test_false_positives_have_a_gradient_in_a_sample_without_a_lesion():
    logits = torch.full((1, 4, 16, 16, 16), 8.0, requires_grad=True)
    training.compute_loss(logits, torch.zeros_like(logits)).backward()
    assert logits.grad[:, 2].sum() > 0.1
